// Runs a .pte's `forward` on ExecuTorch, with XNNPACK.
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/extension/threadpool/threadpool.h>
#include <executorch/runtime/backend/interface.h>

#include "runner.h"

namespace extension = executorch::extension;
using executorch::aten::ScalarType;

class ExecuTorchModel {
 public:
  size_t input_bytes;
  bool float_input;

  ExecuTorchModel(const char* path, int threads) : module_(path) {
    // The guard that the warning names in its place isn't in the wheel.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(threads);
    constexpr auto ok = executorch::runtime::Error::Ok;
    // Android's build shares packed weights through this cache, and the wheel's has it off.
    executorch::runtime::BackendOptions<1> options;
    require(options.set_option("weight_cache_enabled", true) == ok &&
                executorch::runtime::set_option("XnnpackBackend", options.view()) == ok,
            "the runtime refused to set it up");
    require(module_.load(executorch::runtime::Program::Verification::InternalConsistency) == ok,
            "it is damaged or cut short");
    require(module_.load_forward() == ok,
            "it is cut short, or needs an operator or a back end that this runtime lacks");
    auto method = module_.method_meta("forward");
    require(method->num_inputs() == 1 && method->num_outputs() == 1,
            "it doesn't have one input and one output");
    auto tensor = method->input_tensor_meta(0);
    require(tensor.ok(), "its input isn't a tensor");
    input_bytes = tensor->nbytes();
    float_input = tensor->scalar_type() == ScalarType::Float;
    // XNNPACK may read a little past the end of an input.
    memory_.resize(input_bytes + 128);
    input_ = extension::make_tensor_ptr({tensor->sizes().begin(), tensor->sizes().end()},
                                        memory_.data(),
                                        {tensor->dim_order().begin(), tensor->dim_order().end()},
                                        {}, tensor->scalar_type());
  }

  void write_input(const void* values) { memcpy(memory_.data(), values, input_bytes); }

  void run() {
    auto outputs = module_.forward(input_);
    require(outputs.ok(), "inference failed");
    output_ = outputs->at(0);
  }

  std::vector<float> read_output() {
    require(output_.isTensor() && output_.toTensor().scalar_type() == ScalarType::Float,
            "its output isn't float32");
    const float* scores = output_.toTensor().const_data_ptr<float>();
    return {scores, scores + output_.toTensor().numel()};
  }

 private:
  extension::Module module_;
  std::vector<uint8_t> memory_;
  extension::TensorPtr input_;
  executorch::runtime::EValue output_;
};

int main(int argc, char** argv) { return run_command<ExecuTorchModel>(argc, argv); }
