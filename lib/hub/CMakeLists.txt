finetune_layer(hub PUBLIC finetune_formats PRIVATE CURL::libcurl OpenSSL::Crypto)
