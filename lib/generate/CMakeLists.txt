finetune_layer(generate PUBLIC finetune_model)
