finetune_layer(tokenizer PUBLIC finetune_hub finetune_unicode PRIVATE PkgConfig::Utf8proc)
