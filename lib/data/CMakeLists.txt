finetune_layer(data PUBLIC finetune_chat PRIVATE OpenSSL::Crypto Threads::Threads ZLIB::ZLIB)
