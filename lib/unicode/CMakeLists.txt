finetune_layer(unicode PUBLIC finetune_formats PRIVATE PkgConfig::PCRE2 PkgConfig::Utf8proc)
