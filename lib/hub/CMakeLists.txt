pkg_check_modules(Yaml REQUIRED IMPORTED_TARGET yaml-0.1)
finetune_layer(hub PUBLIC finetune_formats PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::Yaml)
