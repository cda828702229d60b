// A model's tensors with an adapter's changes added, read a few rows at a time.
#pragma once

#include <functional>
#include <span>

#include "backend/backend.hpp"
#include "model/architecture.hpp"
#include "model/weights/chosen_model.hpp"
#include "model/weights/model_weights.hpp"

namespace finetune {

class MergedWeights {
 public:
  // Gets elements of a tensor from the `first`, and may overwrite them.
  using Take = std::function<void(int64_t first, std::span<float> values)>;

  explicit MergedWeights(ChosenModel& chosen);

  // It has no adapters, and a head that was adapted is not tied.
  const Architecture& model() const { return model_; }
  const std::shared_ptr<ModelWeights>& base() const { return base_; }
  DType stored_dtype(const std::string& name) const { return base_->describe(name).dtype; }

  // Passes the whole tensor to `take` in order, in pieces of whole multiples of `rows_together` rows. A vector's rows
  // are its elements.
  void read(const std::string& name, int64_t rows_together, const Take& take);

 private:
  struct Factors {
    std::vector<float> a;
    std::vector<float> b;
    bool input_major;  // the matrix is stored [in, out], so it changes by the transpose of B A
  };

  std::optional<Factors> read_factors(const std::string& name);
  void add_change(Tensor rows, int64_t first_row, Factors& factors);
  void replace_trained_rows(const std::string& name, int64_t first_row, int64_t cols, std::span<float> rows);
  void pass_through_nf4(std::vector<float>& values);

  Adapter* adapter_;
  Architecture model_;
  std::shared_ptr<ModelWeights> base_;
  std::unique_ptr<Backend> cpu_;
  std::set<std::string> in_nf4_;
  int64_t elements_;
  int64_t elements_read_ = 0;
};

}  // namespace finetune
