// PrintIdentity(data: T) -> out: T. Passes its input on, and writes its values or its hash as one line.
// Loading the library registers the op.

#include <charconv>
#include <cstring>
#include <memory>
#include <new>
#include <string>
#include <system_error>

#include "op/c_api.h"
#include "op/output.h"
#include "text/text.h"

namespace tfnb::op {
namespace {

constexpr char kName[] = "PrintIdentity";

const CApi tf;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<TF_Status> new_status() { return {tf.NewStatus(), tf.DeleteStatus}; }

bool ok(const TF_Status* status) { return tf.GetCode(status) == TF_OK; }

// Never changed after construction, as TensorFlow runs one kernel in many threads at once.
struct Kernel {
  std::string prefix;
  std::string path;  // Empty for standard output.
  bool hash;

  void print(const TF_Tensor* tensor, TF_Status* status) const {
    const int type = tf.TensorType(tensor);
    const void* data = tf.TensorData(tensor);
    const size_t count = tf.TensorElementCount(tensor);

    // Left uninitialised: the pages that the text does not reach then cost nothing.
    const size_t room = hash ? sizeof "18446744073709551615" : tfnb_format_capacity(type, count);
    const std::unique_ptr<char[]> buffer(new (std::nothrow) char[prefix.size() + room + 1]);
    if (!buffer) {
      return tf.SetStatus(status, TF_RESOURCE_EXHAUSTED,
                          "PrintIdentity has no memory for this line; print its hash.");
    }
    char* end = buffer.get() + prefix.copy(buffer.get(), prefix.size());
    end = hash ? std::to_chars(end, end + room, tfnb_hash(type, data, count, tfnb_hash_widest_path())).ptr
               : end + tfnb_format(type, data, count, end);
    *end++ = '\n';

    const std::string_view line(buffer.get(), end - buffer.get());
    if (const int error = path.empty() ? write_to_stdout(line) : append_to_file(path, line)) {
      const std::string message = "PrintIdentity cannot write to " +
                                  (path.empty() ? "standard output" : path) + ": " +
                                  std::generic_category().message(error) + ".";
      tf.SetStatus(status, TF_INVALID_ARGUMENT, message.c_str());
    }
  }
};

std::string string_attribute(TF_OpKernelConstruction* context, const char* name, TF_Status* status) {
  int32_t items = 0, length = 0;
  if (ok(status)) tf.OpKernelConstruction_GetAttrSize(context, name, &items, &length, status);
  if (!ok(status)) return {};
  std::string value(length, '\0');
  tf.OpKernelConstruction_GetAttrString(context, name, value.data(), value.size(), status);
  return value;
}

void* create(TF_OpKernelConstruction* context) {
  const auto status = new_status();
  unsigned char hash = 0;
  tf.OpKernelConstruction_GetAttrBool(context, "hash", &hash, status.get());
  const std::string msg = string_attribute(context, "msg", status.get());
  const std::string filename = string_attribute(context, "filename", status.get());
  if (!ok(status.get())) tf.OpKernelConstruction_Failure(context, status.get());
  return new Kernel{"Tensor(" + msg + "): ", filename.empty() ? "" : filename + ".tensorout", hash != 0};
}

void compute(void* kernel, TF_OpKernelContext* context) {
  const auto status = new_status();
  TF_Tensor* input = nullptr;
  tf.GetInput(context, 0, &input, status.get());
  const Owned<TF_Tensor> tensor(input, tf.DeleteTensor);
  if (ok(status.get())) tf.SetOutput(context, 0, input, status.get());  // Shares the buffer.
  if (ok(status.get())) static_cast<const Kernel*>(kernel)->print(input, status.get());
  if (!ok(status.get())) tf.OpKernelContext_Failure(context, status.get());
}

void destroy(void* kernel) { delete static_cast<Kernel*>(kernel); }

void keep_shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  const Owned<TF_ShapeHandle> shape(tf.NewShapeHandle(), tf.DeleteShapeHandle);
  tf.ShapeInferenceContextGetInput(context, 0, shape.get(), status);
  if (ok(status)) tf.ShapeInferenceContextSetOutput(context, 0, shape.get(), status);
}

void register_definition(TF_Status* status) {
  TF_OpDefinitionBuilder* op = tf.NewOpDefinitionBuilder(kName);
  tf.OpDefinitionBuilderAddInput(op, "data: T");
  tf.OpDefinitionBuilderAddOutput(op, "out: T");
  tf.OpDefinitionBuilderAddAttr(
      op,
      "T: {half, bfloat16, float, double, int8, int16, int32, int64, uint8, uint16, "
      "uint32, uint64, bool, complex64, complex128}");
  tf.OpDefinitionBuilderAddAttr(op, "msg: string = ''");
  tf.OpDefinitionBuilderAddAttr(op, "filename: string = ''");
  tf.OpDefinitionBuilderAddAttr(op, "hash: bool = false");
  tf.OpDefinitionBuilderSetIsStateful(op, true);  // Or prints would be pruned, merged and folded.
  tf.OpDefinitionBuilderSetShapeInferenceFunction(op, keep_shape);
  tf.RegisterOpDefinition(op, status);
}

// With host memory, TensorFlow copies a GPU's tensor for the kernel, which therefore needs no CUDA.
void register_kernel(const char* device, TF_Status* status) {
  TF_KernelBuilder* kernel = tf.NewKernelBuilder(kName, device, create, compute, destroy);
  tf.KernelBuilder_HostMemory(kernel, "data");
  tf.KernelBuilder_HostMemory(kernel, "out");
  tf.RegisterKernelBuilder(kName, kernel, status);
}

// If this fails, Python finds no such op and prints without it.
[[maybe_unused]] const bool registered = [] {
  if (!tf.complete()) return false;
  const auto status = new_status();
  register_definition(status.get());
  for (const char* device : {"CPU", "GPU"}) {
    if (ok(status.get())) register_kernel(device, status.get());
  }
  return ok(status.get());
}();

}  // namespace
}  // namespace tfnb::op
