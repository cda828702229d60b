#include "run/saving.hpp"

namespace finetune {

CoWriters co_writers(Team& team) {
  if (!team.shares_a_host()) return {};
  return {team.leads(), [&team](int64_t value) { return team.all_gather(value); }};
}

void save_fields(Trainer& trainer, Team& team, std::span<const Field> fields, const TensorOutput& output,
                 const std::function<void(int64_t)>& show_progress) {
  const Writers writers = team.shares_a_host() ? Writers::every_rank : Writers::leader;
  std::optional<Error> failure;
  try {
    team.device().synchronize();
    for (GroupId group = 0; group < trainer.count_groups(); ++group) {
      show_progress(int64_t{100} * group / trainer.count_groups());
      for (const Field field : fields) {
        trainer.save(group, field, writers,
                     [&](int64_t first, Tensor values) { output.write(group, field, first, values); });
      }
      team.heartbeat();
    }
    if (writes_files(team)) output.sync();
  } catch (const Error& error) {
    if (team.leads() || writers == Writers::leader) throw;
    failure = error;
  }
  if (writers == Writers::every_rank) team.throw_on_leader(failure);
}

}  // namespace finetune
