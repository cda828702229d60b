pkg_check_modules(Zip REQUIRED IMPORTED_TARGET libzip)
finetune_layer(formats PUBLIC finetune_core PRIVATE PkgConfig::Zip ZLIB::ZLIB OpenMP::OpenMP_CXX)
