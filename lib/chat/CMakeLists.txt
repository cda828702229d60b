finetune_layer(chat PUBLIC finetune_tokenizer PRIVATE PkgConfig::Utf8proc)
# These files give their own meanings to the same short names.
file(GLOB_RECURSE jinja_sources CONFIGURE_DEPENDS jinja/*.cpp)
set_source_files_properties(${jinja_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
