//===- Error.cpp - Errors as values ---------------------------------------===//

#include "runtime/Error.h"

RaddleErrorCode raddleErrorCode(const RaddleError *error) {
  return error->code;
}

const char *raddleErrorMessage(const RaddleError *error) {
  return error->message.c_str();
}

void raddleErrorRelease(RaddleError *error) { delete error; }
