#include "launch.hpp"

#include <algorithm>

namespace sdtvm {
namespace {

Argument argument_for(const Parameter& parameter, int64_t value) {
  bool is_real = parameter.code == 'f' || parameter.code == 'd';
  return is_real ? Argument(static_cast<double>(value)) : Argument(value);
}

}  // namespace

Launch::Launch(const Field& field, const Field& program, const LoadedBinary& binary, const Scope& scope)
    : binary_(&binary) {
  Expression::Names numbers = [&](const std::string& name) -> std::optional<Expression> {
    if (name == "block_threads") return Expression(binary.block_threads);
    if (auto known = scope.values.find(name); known != scope.values.end()) return known->second;
    return std::nullopt;
  };
  when_ = Expression(field["when"], numbers);
  traffic_ = Expression(field["traffic"], numbers);
  blocks_ = Amount(field["grid"][0], numbers, kMaxIndex);
  tiles_ = Amount(field["grid"][1], numbers, kMaxIndex);
  shared_bytes_ = Amount(field["shared_bytes"], numbers, kMaxIndex);
  for (const Field& place : field["passes"].items()) {
    passes_.push_back(place.integer(0, static_cast<int64_t>(scope.argument_count) - 1));
  }
  if (passes_.size() > binary.parameters.size()) throw field.malformed("passes more than its binary takes");
  bind_by_name(field, program, scope, numbers);
}

// A parameter takes the launch's argument of its name, or else the program's, or else what the name means.
void Launch::bind_by_name(const Field& field, const Field& program, const Scope& scope,
                          const Expression::Names& numbers) {
  Expression::Names with_queue = [&](const std::string& name) -> std::optional<Expression> {
    auto buffer = scope.queue_buffers.find(name);
    if (buffer == scope.queue_buffers.end()) return numbers(name);
    if (queue_buffers_.size() == kMaxParameters) throw field.malformed("names too many buffers");
    QueueBuffer& own = queue_buffers_.emplace_back(QueueBuffer{buffer->second, std::nullopt});
    if (Field stored = program["buffers"][name]; stored["kind"].string() == "scratch") {
      own.bytes = Amount(stored["nbytes"], numbers, INT64_MAX);
    }
    return Expression::variable(kFirstBufferSlot + queue_buffers_.size() - 1);
  };
  Field own = field["arguments"], common = program["arguments"];
  auto value_of = [&](const std::string& name) {
    if (own.has(name)) return Expression(own[name], with_queue);
    if (common.has(name)) return Expression(common[name], numbers);
    if (std::optional<Expression> value = numbers(name)) return *value;
    throw field.malformed("launches code that takes ", name, ", which has no value");
  };
  for (size_t place = passes_.size(); place < binary_->parameters.size(); ++place) {
    const Parameter& parameter = binary_->parameters[place];
    Expression value = value_of(parameter.name);
    constant_.push_back(argument_for(parameter, value.is_constant() ? value() : 0));
    if (!value.is_constant()) computed_.push_back({place, value});
  }
}

bool Launch::uses_count(size_t number) const {
  return std::any_of(queue_buffers_.begin(), queue_buffers_.end(),
                     [&](const QueueBuffer& buffer) { return buffer.number == number && !buffer.bytes; });
}

void Launch::operator()(const Argument* arguments, int64_t* variables, QueueMemory* own,
                        Stream stream) const {
  if (!when_(variables)) return;
  Grid grid{blocks_(variables), tiles_(variables), std::max(binary_->shared_bytes, shared_bytes_(variables)),
            static_cast<double>(traffic_(variables))};
  if (grid.blocks == 0 || grid.tiles == 0) return;

  int64_t* slot = variables + kFirstBufferSlot;
  for (const auto& [number, bytes] : queue_buffers_) {
    *slot++ = bytes ? own->scratch(number, (*bytes)(variables)) : address_of(own->count(number));
  }
  Argument all[kMaxParameters];
  for (size_t i = 0; i < passes_.size(); ++i) all[i] = arguments[passes_[i]];
  std::copy(constant_.begin(), constant_.end(), all + passes_.size());
  for (const auto& [parameter, value] : computed_) {
    all[parameter] = argument_for(binary_->parameters[parameter], value(variables));
  }
  binary_->function->launch(all, grid, stream);
}

}  // namespace sdtvm
