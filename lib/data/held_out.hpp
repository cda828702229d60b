// Which rows are kept out of training. A row that is given several times is on one side with all of its copies.
#pragma once

#include "data/batches.hpp"

namespace finetune {

// The places in `order` to hold out, from its end, ascending. With no fraction that is 5% rounded down, up to a cap
// that keeps evaluation quick.
std::vector<int64_t> choose_held_out(const Rows& rows, const Order& order, std::optional<double> fraction);

// The places in `order` whose rows are also among `others`, ascending.
std::vector<int64_t> find_copies(const Rows& rows, const Order& order, const Rows& others);

}  // namespace finetune
