// Runs a .tflite on LiteRT's CPU accelerator.
#include "runner.h"

// The wheel has no headers, and these signatures change between releases: they are for the
// version in pyproject.toml.
using Handle = void*;
struct TensorType {
  int32_t element;
  uint32_t layout[63];  // Opaque here, and larger than LiteRT needs.
};
constexpr int kFloat32 = 1, kCpu = 1, kLockToRead = 0, kLockToWrite = 1;

extern "C" {
int LiteRtCreateEnvironment(int, const void*, Handle*);
int LiteRtCreateModelFromFile(Handle, const char*, Handle*);
int LiteRtCreateOptions(Handle*);
int LiteRtSetOptionsHardwareAccelerators(Handle, int);
int LiteRtCreateOpaqueOptions(const char*, void*, void (*)(void*), Handle*);
int LiteRtAddOpaqueOptions(Handle, Handle);
int LiteRtCreateCompiledModel(Handle, Handle, Handle, Handle*);
int LiteRtGetModelSubgraph(Handle, size_t, Handle*);
int LiteRtGetNumSubgraphInputs(Handle, size_t*);
int LiteRtGetNumSubgraphOutputs(Handle, size_t*);
int LiteRtGetSubgraphInput(Handle, size_t, Handle*);
int LiteRtGetSubgraphOutput(Handle, size_t, Handle*);
int LiteRtGetRankedTensorType(Handle, TensorType*);
int LiteRtGetCompiledModelInputBufferRequirements(Handle, size_t, size_t, Handle*);
int LiteRtGetCompiledModelOutputBufferRequirements(Handle, size_t, size_t, Handle*);
int LiteRtCreateManagedTensorBufferFromRequirements(Handle, const TensorType*, Handle, Handle*);
int LiteRtGetTensorBufferPackedSize(Handle, size_t*);
int LiteRtLockTensorBuffer(Handle, void**, int);
int LiteRtUnlockTensorBuffer(Handle);
int LiteRtRunCompiledModel(Handle, size_t, size_t, Handle*, size_t, Handle*);
}

class LiteRtModel {
 public:
  size_t input_bytes;
  bool float_input;

  LiteRtModel(const char* path, int threads) {
    Handle model, graph;
    check(LiteRtCreateEnvironment(0, nullptr, &environment_));
    require(!LiteRtCreateModelFromFile(environment_, path, &model), "it is damaged or cut short");
    require(!LiteRtCreateCompiledModel(environment_, model, cpu_options(threads), &compiled_),
            "it has an operator that this runtime can't prepare");
    size_t inputs, outputs;
    check(LiteRtGetModelSubgraph(model, 0, &graph));
    check(LiteRtGetNumSubgraphInputs(graph, &inputs));
    check(LiteRtGetNumSubgraphOutputs(graph, &outputs));
    require(inputs == 1 && outputs == 1, "it doesn't have one input and one output");
    input_ = allocate(graph, LiteRtGetSubgraphInput, LiteRtGetCompiledModelInputBufferRequirements);
    output_ =
        allocate(graph, LiteRtGetSubgraphOutput, LiteRtGetCompiledModelOutputBufferRequirements);
    input_bytes = input_.bytes;
    float_input = input_.is_float;
  }

  void write_input(const void* values) {
    void* memory;
    check(LiteRtLockTensorBuffer(input_.handle, &memory, kLockToWrite));
    memcpy(memory, values, input_.bytes);
    check(LiteRtUnlockTensorBuffer(input_.handle));
  }

  void run() {
    require(!LiteRtRunCompiledModel(compiled_, 0, 1, &input_.handle, 1, &output_.handle),
            "inference failed");
  }

  std::vector<float> read_output() {
    require(output_.is_float, "its output isn't float32");
    std::vector<float> scores(output_.bytes / sizeof(float));
    void* memory;
    check(LiteRtLockTensorBuffer(output_.handle, &memory, kLockToRead));
    memcpy(scores.data(), memory, output_.bytes);
    check(LiteRtUnlockTensorBuffer(output_.handle));
    return scores;
  }

 private:
  struct Buffer {
    Handle handle;
    size_t bytes;
    bool is_float;
  };
  Handle environment_, compiled_;
  Buffer input_, output_;

  static void check(int status) { require(!status, "the runtime refused to set it up"); }

  static Handle cpu_options(int threads) {
    Handle options, xnnpack;
    std::string toml = "num_threads = " + std::to_string(threads) + "\n";
    check(LiteRtCreateOptions(&options));
    check(LiteRtSetOptionsHardwareAccelerators(options, kCpu));
    check(LiteRtCreateOpaqueOptions("xnnpack", strdup(toml.c_str()), free, &xnnpack));
    check(LiteRtAddOpaqueOptions(options, xnnpack));
    return options;
  }

  Buffer allocate(Handle graph, int (*find_tensor)(Handle, size_t, Handle*),
                  int (*find_requirements)(Handle, size_t, size_t, Handle*)) {
    Handle tensor, requirements;
    TensorType type;
    Buffer buffer;
    check(find_tensor(graph, 0, &tensor));
    check(LiteRtGetRankedTensorType(tensor, &type));
    check(find_requirements(compiled_, 0, 0, &requirements));
    check(LiteRtCreateManagedTensorBufferFromRequirements(environment_, &type, requirements,
                                                          &buffer.handle));
    check(LiteRtGetTensorBufferPackedSize(buffer.handle, &buffer.bytes));
    buffer.is_float = type.element == kFloat32;
    return buffer;
  }
};

int main(int argc, char** argv) { return run_command<LiteRtModel>(argc, argv); }
