finetune_layer(model PUBLIC finetune_backend finetune_chat)
set_source_files_properties(weights/initial_weights.cpp PROPERTIES COMPILE_OPTIONS -O3)
