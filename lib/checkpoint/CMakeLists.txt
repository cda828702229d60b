finetune_layer(checkpoint PUBLIC finetune_plan)
