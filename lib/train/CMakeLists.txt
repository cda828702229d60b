finetune_layer(train PUBLIC finetune_model finetune_data)
