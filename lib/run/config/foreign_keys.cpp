#include "run/config/foreign_keys.hpp"

#include <string_view>

namespace finetune {
namespace {

struct ForeignKeys {
  std::string_view theirs;  // with a space on both sides of each
  std::string_view ours;
};

constexpr ForeignKeys kForeignKeys[] = {
    {" base_model model_name model_name_or_path ", "model"},
    {" output_dir ", "output"},
    {" dataset datasets dataset_name train_dataset train_file ", "data.train"},
    {" eval_dataset test_datasets validation_file ", "data.eval"},
    {" val_set_size ", "data.eval_fraction"},
    {" max_seq_length max_length sequence_len block_size cutoff_len ", "data.sequence_length"},
    {" sample_packing ", "data.packing"},
    {" dataset_text_field ", "data.text_field"},
    {" train_on_inputs assistant_only_loss completion_only_loss ", "data.train_on"},
    {" tokens special_tokens additional_special_tokens ", "add_tokens"},
    {" num_train_epochs num_epochs ", "training.epochs"},
    {" max_steps ", "training.steps"},
    {" gradient_accumulation_steps per_device_train_batch_size train_batch_size ",
     "training.batch_size, the sequences in a step over all devices, which are accumulated as needed"},
    {" eval_steps eval_strategy evals_per_epoch ", "training.eval_every"},
    {" save_steps save_strategy saves_per_epoch ", "training.save_every"},
    {" save_total_limit ", "training.keep_checkpoints"},
    {" load_best_model_at_end ", R"(training.result "best")"},
    {" early_stopping_patience ", "training.patience"},
    {" lr ", "optimizer.learning_rate"},
    {" optim ", "optimizer.name"},
    {" lr_scheduler lr_scheduler_type scheduler ", "optimizer.schedule"},
    {" warmup_ratio ", "optimizer.warmup_steps"},
    {" max_grad_norm ", "optimizer.clip_norm"},
    {" adam_beta1 adam_beta2 ", "optimizer.betas"},
    {" adam_epsilon eps ", "optimizer.epsilon"},
    {" bf16 fp16 dtype torch_dtype ", "precision"},
    {" gradient_checkpointing ", "memory.recompute"},
    {" deepspeed fsdp ", "memory.shard"},
    {" adapter use_peft peft_config ", "a lora section"},
    {" r lora_r lora_rank ", "lora.rank"},
    {" lora_alpha ", "lora.alpha"},
    {" lora_dropout ", "lora.dropout"},
    {" target_modules lora_target_modules lora_target_linear ", "lora.targets"},
    {" load_in_4bit ", R"(lora.base "nf4")"},
    {" rl stage pref_loss ", "a dpo or a grpo section"},
    {" rl_beta dpo_beta pref_beta ", "dpo.beta"},
    {" reward_funcs reward_weights ", "grpo.reward"},
    {" num_generations ", "grpo.generations"},
    {" max_completion_length ", "grpo.max_new_tokens"},
    {" resume_from_checkpoint ", "the same command again, which resumes by itself"},
    {" overwrite_output_dir ", "the flag --overwrite"},
};

}  // namespace

std::optional<std::string> advice_for_foreign_key(const std::string& name) {
  for (const auto& [theirs, ours] : kForeignKeys) {
    if (theirs.find(" " + name + " ") != theirs.npos) return "that is another trainer's, so use " + std::string(ours);
  }
  return std::nullopt;
}

}  // namespace finetune
