//===- CompilerTest.cpp - Limits and faults, through the C++ API ----------===//

#include "pipeline/Compiler.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Parser/Parser.h"
#include "pipeline/Input/Parse.h"
#include "llvm/Support/ScopedPrinter.h"
#include "llvm/Support/thread.h"
#include "gtest/gtest.h"

#include <sys/resource.h>

using namespace mlir;
using namespace raddle;

static void runOnStack(unsigned bytes, function_ref<void()> body) {
  llvm::thread(std::optional(bytes), body).join();
}

namespace {
class CompilerTest : public testing::Test {
protected:
  CompilerTest() {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadDialect<scf::SCFDialect>();
    module = parseSourceString<ModuleOp>(R"(
      func.func @main(%go: i1, %x: tensor<8xf32>) -> tensor<8xf32> {
        %y = arith.addf %x, %x : tensor<8xf32>
        return %y : tensor<8xf32>
      })",
                                         &context, "p.mlir");
    entry = *module->getOps<func::FuncOp>().begin();
  }

  ~CompilerTest() override {
    for (Operation *op : llvm::reverse(nest))
      op->erase();
  }

  /// Adds `depth` branches, each inside the last, and on the line of its depth.
  void addNest(unsigned depth) {
    auto builder = OpBuilder::atBlockBegin(&entry.front());
    for (unsigned line = 1; line <= depth; ++line) {
      auto branch = scf::IfOp::create(
          builder, FileLineColLoc::get(&context, "nest", line, 1),
          entry.getArgument(0), /*withElseRegion=*/false);
      builder.setInsertionPointToStart(branch.thenBlock());
      nest.push_back(branch);
    }
  }

  /// Compiles on a thread with little stack. Returns the errors.
  std::string compile(const CompileOptions &options = {}) {
    errors.clear();
    runOnStack(64 << 10, [&] {
      bool compiled = succeeded(raddle::compile(*module, options));
      EXPECT_EQ(compiled, errors.empty());
    });
    return errors;
  }

  MLIRContext context;
  std::string errors;
  ScopedDiagnosticHandler handler{
      &context, [this](Diagnostic &error) {
        errors += llvm::to_string(error.getLocation()) + ": " + error.str();
      }};
  OwningOpRef<ModuleOp> module;
  func::FuncOp entry;
  SmallVector<Operation *> nest;
};
} // namespace

static constexpr StringLiteral kTooDeep =
    "loc(\"nest\":10000:1): regions are nested more than 10000 deep";

TEST_F(CompilerTest, NeedsLittleOfTheCallersStack) {
  addNest(1000);
  EXPECT_EQ(compile(), "");
}

TEST_F(CompilerTest, RefusesADeepNest) {
  addNest(100'000);
  EXPECT_EQ(compile(), kTooDeep.str());
}

TEST_F(CompilerTest, RefusesADeepNestInBytecode) {
  addNest(100'000);
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  runOnStack(kStackBytes, [&] {
    ASSERT_TRUE(succeeded(writeBytecodeToFile(*module, os)));
    auto sources = std::make_shared<llvm::SourceMgr>();
    EXPECT_FALSE(parseProgram(llvm::MemoryBuffer::getMemBuffer(bytes), sources,
                              context));
  });
  EXPECT_EQ(errors, kTooDeep.str());
}

TEST_F(CompilerTest, RefusesAnExpressionThatDoubles) {
  AffineExpr expr = getAffineDimExpr(0, &context);
  for (int i = 0; i < 12; ++i)
    expr = expr.floorDiv(3) + expr.ceilDiv(5);
  entry->setAttr("map", AffineMapAttr::get(AffineMap::get(1, 0, expr)));
  EXPECT_EQ(compile(),
            "loc(\"p.mlir\":2:7): an expression has more than 1000 operators");
}

TEST_F(CompilerTest, StopsWhenAsked) {
  std::atomic<bool> stop = true;
  EXPECT_EQ(compile({.stop = &stop}),
            "loc(unknown): the compilation was stopped");
  stop = false;
  EXPECT_EQ(compile({.stop = &stop}), "");
}

TEST_F(CompilerTest, WorksAgainAfterEachFault) {
  EXPECT_EQ(compile({.ptxas = "/bin/false"}),
            "loc(unknown): /bin/false failed with status 1");

  rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  rlimit tight{100, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string said = compile();
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_EQ(said,
            "loc(unknown): cannot write a temporary file: File too large");

  EXPECT_EQ(compile(), "");
}
