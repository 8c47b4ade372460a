// The part of TensorFlow's C API that the op uses.
//
// That API is stable, so a library built on it needs no TensorFlow to compile and loads into any version.
// Python opens TensorFlow's libraries with local symbols, which the dynamic linker would not find for us:
// they are looked up by hand in the copies that the process has already loaded.

#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace tfnb::op {

struct TF_KernelBuilder;
struct TF_OpDefinitionBuilder;
struct TF_OpKernelConstruction;
struct TF_OpKernelContext;
struct TF_ShapeHandle;
struct TF_ShapeInferenceContext;
struct TF_Status;
struct TF_Tensor;

enum TF_Code : int { TF_OK = 0, TF_INVALID_ARGUMENT = 3, TF_RESOURCE_EXHAUSTED = 8 };

using ShapeFunction = void(TF_ShapeInferenceContext*, TF_Status*);
using CreateFunction = void*(TF_OpKernelConstruction*);
using ComputeFunction = void(void*, TF_OpKernelContext*);
using DeleteFunction = void(void*);

class CApi {
  bool complete_ = true;  // First, so that it is initialised before the lookups below.

  void* find(const char* name) {
    for (const char* file : {"libtensorflow_framework.so.2", "libtensorflow_cc.so.2",
                             "libtensorflow_framework.2.dylib", "libtensorflow_cc.2.dylib"}) {
      void* library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
      if (void* symbol = library ? dlsym(library, name) : nullptr) return symbol;
    }
    void* symbol = dlsym(RTLD_DEFAULT, name);  // A monolithic build.
    complete_ &= symbol != nullptr;
    return symbol;
  }

 public:
  bool complete() const { return complete_; }

#define TFNB_IMPORT(Result, name, ...) \
  Result (*const name)(__VA_ARGS__) = reinterpret_cast<Result (*)(__VA_ARGS__)>(find("TF_" #name))

  TFNB_IMPORT(TF_Status*, NewStatus, void);
  TFNB_IMPORT(void, DeleteStatus, TF_Status*);
  TFNB_IMPORT(void, SetStatus, TF_Status*, TF_Code, const char*);
  TFNB_IMPORT(TF_Code, GetCode, const TF_Status*);

  TFNB_IMPORT(int, TensorType, const TF_Tensor*);
  TFNB_IMPORT(void*, TensorData, const TF_Tensor*);
  TFNB_IMPORT(int64_t, TensorElementCount, const TF_Tensor*);
  TFNB_IMPORT(void, DeleteTensor, TF_Tensor*);

  TFNB_IMPORT(TF_OpDefinitionBuilder*, NewOpDefinitionBuilder, const char*);
  TFNB_IMPORT(void, OpDefinitionBuilderAddInput, TF_OpDefinitionBuilder*, const char*);
  TFNB_IMPORT(void, OpDefinitionBuilderAddOutput, TF_OpDefinitionBuilder*, const char*);
  TFNB_IMPORT(void, OpDefinitionBuilderAddAttr, TF_OpDefinitionBuilder*, const char*);
  TFNB_IMPORT(void, OpDefinitionBuilderSetIsStateful, TF_OpDefinitionBuilder*, bool);
  TFNB_IMPORT(void, OpDefinitionBuilderSetShapeInferenceFunction, TF_OpDefinitionBuilder*, ShapeFunction*);
  TFNB_IMPORT(void, RegisterOpDefinition, TF_OpDefinitionBuilder*, TF_Status*);

  TFNB_IMPORT(TF_ShapeHandle*, NewShapeHandle, void);
  TFNB_IMPORT(void, DeleteShapeHandle, TF_ShapeHandle*);
  TFNB_IMPORT(void, ShapeInferenceContextGetInput, TF_ShapeInferenceContext*, int, TF_ShapeHandle*,
              TF_Status*);
  TFNB_IMPORT(void, ShapeInferenceContextSetOutput, TF_ShapeInferenceContext*, int, TF_ShapeHandle*,
              TF_Status*);

  TFNB_IMPORT(TF_KernelBuilder*, NewKernelBuilder, const char*, const char*, CreateFunction*,
              ComputeFunction*, DeleteFunction*);
  TFNB_IMPORT(void, KernelBuilder_HostMemory, TF_KernelBuilder*, const char*);
  TFNB_IMPORT(void, RegisterKernelBuilder, const char*, TF_KernelBuilder*, TF_Status*);

  TFNB_IMPORT(void, OpKernelConstruction_GetAttrSize, TF_OpKernelConstruction*, const char*, int32_t*,
              int32_t*, TF_Status*);
  TFNB_IMPORT(void, OpKernelConstruction_GetAttrString, TF_OpKernelConstruction*, const char*, char*, size_t,
              TF_Status*);
  TFNB_IMPORT(void, OpKernelConstruction_GetAttrBool, TF_OpKernelConstruction*, const char*, unsigned char*,
              TF_Status*);
  TFNB_IMPORT(void, OpKernelConstruction_Failure, TF_OpKernelConstruction*, TF_Status*);

  TFNB_IMPORT(void, GetInput, TF_OpKernelContext*, int, TF_Tensor**, TF_Status*);
  TFNB_IMPORT(void, SetOutput, TF_OpKernelContext*, int, const TF_Tensor*, TF_Status*);
  TFNB_IMPORT(void, OpKernelContext_Failure, TF_OpKernelContext*, TF_Status*);

#undef TFNB_IMPORT
};

}  // namespace tfnb::op
