//===- Imports.cpp - The functions that host code may call ----------------===//
//
// An artifact has no undefined symbols. It lists the names that it needs, and
// gets them from here: the services of Abi.h, and whatever LLVM may call for
// arithmetic. A name that has been in this table stays in it.
//
//===----------------------------------------------------------------------===//

#include "runtime/Artifact.h"
#include "runtime/Call.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_map>

using namespace raddle;
using namespace raddle::runtime;

template <auto Method, typename... Arguments>
static uint64_t callService(abi::Frame *frame, Arguments... arguments) {
  return (static_cast<Call *>(frame)->*Method)(arguments...);
}

template <auto Method, typename... Arguments>
static void *wrapService(uint64_t (Call::*)(Arguments...)) {
  return reinterpret_cast<void *>(callService<Method, Arguments...>);
}

template <auto Method>
static void *service() {
  return wrapService<Method>(Method);
}

template <typename Signature>
static void *function(Signature *pointer) {
  return reinterpret_cast<void *>(pointer);
}

template <typename To, typename From>
static To convert(From value) {
  return static_cast<To>(value);
}

/// Rounds to nearest even. A bf16 is returned as an f16 would be.
static _Float16 floatToBfloat(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  bits = std::isnan(value) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
  return std::bit_cast<_Float16>(static_cast<uint16_t>(bits >> 16));
}

/// Goes by way of the odd neighbouring float, which cannot round twice.
static _Float16 doubleToBfloat(double value) {
  auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest != value)
    bits = (bits - (std::abs(nearest) > std::abs(value))) | 1;
  return floatToBfloat(std::bit_cast<float>(bits));
}

#define RADDLE_LIBM(name, ...)                                                 \
  {#name, function<double(__VA_ARGS__)>(::name)}, {                            \
    #name "f", function(::name##f)                                             \
  }
#define RADDLE_UNARY(name) RADDLE_LIBM(name, double)
#define RADDLE_BINARY(name) RADDLE_LIBM(name, double, double)

void *raddle::runtime::findImport(std::string_view name) {
  static const std::unordered_map<std::string_view, void *> imports = {
      {abi::service::kAllocate, service<&Call::allocate>()},
      {abi::service::kFree, service<&Call::free>()},
      {abi::service::kLaunch, service<&Call::launch>()},
      {abi::service::kCopy, service<&Call::copy>()},
      {abi::service::kCountCopy, service<&Call::countCopy>()},
      {abi::service::kClear, service<&Call::clear>()},
      {abi::service::kOpen, service<&Call::open>()},
      {abi::service::kEndBody, service<&Call::endBody>()},
      {abi::service::kRead, service<&Call::read>()},
      {abi::service::kWait, service<&Call::wait>()},
      {abi::service::kExternal, service<&Call::callExternal>()},
      {abi::service::kFail, service<&Call::fail>()},

      {"__extendhfsf2", function(convert<float, _Float16>)},
      {"__extendhfdf2", function(convert<double, _Float16>)},
      {"__truncsfhf2", function(convert<_Float16, float>)},
      {"__truncdfhf2", function(convert<_Float16, double>)},
      {"__truncsfbf2", function(floatToBfloat)},
      {"__truncdfbf2", function(doubleToBfloat)},
      {"memcpy", function(::memcpy)},
      {"memmove", function(::memmove)},
      {"memset", function(::memset)},

      RADDLE_UNARY(acos),
      RADDLE_UNARY(acosh),
      RADDLE_UNARY(asin),
      RADDLE_UNARY(asinh),
      RADDLE_UNARY(atan),
      RADDLE_BINARY(atan2),
      RADDLE_UNARY(atanh),
      RADDLE_UNARY(cbrt),
      RADDLE_UNARY(ceil),
      RADDLE_UNARY(cos),
      RADDLE_UNARY(cosh),
      RADDLE_UNARY(erf),
      RADDLE_UNARY(erfc),
      RADDLE_UNARY(exp),
      RADDLE_UNARY(exp2),
      RADDLE_UNARY(expm1),
      RADDLE_UNARY(floor),
      RADDLE_LIBM(fma, double, double, double),
      RADDLE_BINARY(fmax),
      RADDLE_BINARY(fmin),
      RADDLE_BINARY(fmod),
      RADDLE_UNARY(log),
      RADDLE_UNARY(log10),
      RADDLE_UNARY(log1p),
      RADDLE_UNARY(log2),
      RADDLE_BINARY(pow),
      RADDLE_UNARY(round),
      RADDLE_UNARY(roundeven),
      RADDLE_UNARY(sin),
      RADDLE_UNARY(sinh),
      RADDLE_UNARY(sqrt),
      RADDLE_UNARY(tan),
      RADDLE_UNARY(tanh),
      RADDLE_UNARY(trunc),
  };
  auto found = imports.find(name);
  return found == imports.end() ? nullptr : found->second;
}
