#include "export/merged_weights.hpp"

#include <numeric>

#include "backend/nf4.hpp"
#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "cpu/open.hpp"

namespace finetune {
namespace {

constexpr int64_t kPieceElements = kMiB;
constexpr std::string_view kWeight = ".weight";

void read_finite(WeightReader& reader, const std::string& name, int64_t first, std::span<float> out) {
  reader.read(name, first, std::ssize(out), out.data(), DType::f32);
  if (all_finite(out.data(), std::ssize(out))) return;
  throw InputError("{}: {} holds NaN or infinity, so it is damaged or its training diverged; get a sound copy",
                   reader.location(), name);
}

std::vector<float> read_matrix(WeightReader& reader, const std::string& name) {
  const std::vector<int64_t> shape = reader.describe(name).shape;
  std::vector<float> values(static_cast<size_t>(shape.at(0) * shape.at(1)));
  read_finite(reader, name, 0, values);
  return values;
}

// An adapter on a tied head changes the head alone, so the merged model needs one of its own.
ModelSpec merged_spec(ChosenModel& chosen) {
  chosen.fetch_weights();
  ModelSpec spec = chosen.spec;
  if (chosen.lora.modules.contains(spec.names.head.hf)) spec.tied_head = false;
  return spec;
}

}  // namespace

MergedWeights::MergedWeights(ChosenModel& chosen)
    : adapter_(chosen.adapter ? &*chosen.adapter : nullptr),
      model_(merged_spec(chosen), /*length=*/1),
      base_(open_model_weights(Architecture(chosen.spec, /*length=*/1), chosen.source, adapter_)),
      cpu_(cpu::open(/*threads=*/0)),
      elements_(count_elements(model_.shapes)) {
  for (const ParameterGroup& group : model_.groups) {
    if (!chosen.lora.nf4 || group.kind != GroupKind::matrices) continue;
    for (const TensorPart& part : group.parts) in_nf4_.insert(part.name);
  }
}

// As in training, zeros fill a tensor's last block.
void MergedWeights::pass_through_nf4(std::vector<float>& values) {
  const size_t size = values.size();
  const int64_t blocks = ceil_div(std::ssize(values), kNf4Block);
  values.resize(static_cast<size_t>(blocks * kNf4Block));
  std::vector<uint8_t> codes(values.size() / 2);
  std::vector<float> scales(static_cast<size_t>(blocks));
  quantise_nf4(values, codes.data(), scales.data());
  cpu_->dequantise(Tensor::dense(values.data(), DType::f32, 1, std::ssize(values)),
                   Tensor::dense(codes.data(), DType::u8, 1, std::ssize(codes)),
                   Tensor::dense(scales.data(), DType::f32, 1, blocks));
  values.resize(size);
}

std::optional<MergedWeights::Factors> MergedWeights::read_factors(const std::string& name) {
  if (adapter_ == nullptr || !name.ends_with(kWeight)) return std::nullopt;
  const std::string module = name.substr(0, name.size() - kWeight.size());
  if (!adapter_->lora.modules.contains(module)) return std::nullopt;
  WeightReader& reader = *adapter_->weights;
  return Factors{read_matrix(reader, lora_a_name(module)), read_matrix(reader, lora_b_name(module)),
                 model_.spec.input_major && module != model_.spec.names.head.hf};
}

void MergedWeights::add_change(Tensor rows, int64_t first_row, Factors& factors) {
  const int64_t rank = adapter_->lora.rank;
  const Tensor a = Tensor::dense(factors.a.data(), DType::f32, rank, std::ssize(factors.a) / rank);
  const Tensor b = Tensor::dense(factors.b.data(), DType::f32, std::ssize(factors.b) / rank, rank);
  const bool transposed = factors.input_major;
  const GemmArgs args{
      .transpose_a = transposed, .transpose_b = transposed, .write = Write::add, .scale = adapter_->lora.scale};
  if (transposed) {
    cpu_->matmul(rows, a.slice_cols(first_row, rows.rows), b, args);
  } else {
    cpu_->matmul(rows, b.slice_rows(first_row, rows.rows), a, args);
  }
  if (all_finite(rows.row<float>(), rows.elements())) return;
  throw InputError("{}: its changes overflow fp32, so its training diverged; train it with a lower learning rate",
                   adapter_->source.name());
}

void MergedWeights::replace_trained_rows(const std::string& name, int64_t first_row, int64_t cols,
                                         std::span<float> rows) {
  if (adapter_ == nullptr || !name.ends_with(kWeight)) return;
  const std::string module = name.substr(0, name.size() - kWeight.size());
  if (!adapter_->token_modules.contains(module)) return;
  const std::vector<TokenId>& tokens = adapter_->lora.tokens;
  for (int64_t index = 0; index < std::ssize(tokens); ++index) {
    const int64_t at = (tokens[index] - first_row) * cols;
    if (at >= 0 && at < std::ssize(rows))
      read_finite(*adapter_->weights, token_rows_name(module), index * cols, rows.subspan(at, cols));
  }
}

void MergedWeights::read(const std::string& name, int64_t rows_together, const Take& take) {
  const std::vector<int64_t>& shape = model_.shapes.at(name);
  const int64_t cols = count_elements({{name, shape}}) / shape[0];
  // A piece starts where a block of NF4 does.
  const int64_t step =
      round_up(ceil_div(kPieceElements, cols), std::lcm(rows_together, kNf4Block / std::gcd(cols, kNf4Block)));
  std::optional<Factors> factors = read_factors(name);
  std::vector<float> piece;
  for (int64_t first = 0; first < shape[0]; first += step) {
    const int64_t rows = std::min(step, shape[0] - first);
    piece.resize(static_cast<size_t>(rows * cols));
    read_finite(*base_, name, first * cols, piece);
    if (in_nf4_.contains(name)) pass_through_nf4(piece);
    if (factors) add_change(Tensor::dense(piece.data(), DType::f32, rows, cols), first, *factors);
    replace_trained_rows(name, first, cols, piece);
    take(first * cols, piece);
    elements_read_ += rows * cols;
    log::progress(fmt::format("exporting: {}%", 100 * elements_read_ / elements_));
  }
}

}  // namespace finetune
