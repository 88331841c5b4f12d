//===- OwnCodeOnly.cpp - Keeps clang-tidy out of MLIR's headers -----------===//
//
// Checks that ask for a node's parents make clang-tidy read the whole of the
// precompiled header, which takes ten times as long as checking the file. This
// plugin narrows what they see to the declarations that are Raddle's own.
//
//===----------------------------------------------------------------------===//

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/ClangTidyModule.h"

using namespace clang;
using namespace clang::ast_matchers;

namespace {

struct OwnCodeOnly : tidy::ClangTidyCheck {
  using ClangTidyCheck::ClangTidyCheck;

  void registerMatchers(MatchFinder *finder) override {
    finder->addMatcher(translationUnitDecl(), this);
  }

  void check(const MatchFinder::MatchResult &result) override {
    std::vector<Decl *> own;
    for (Decl *decl : result.Context->getTranslationUnitDecl()->noload_decls())
      if (!decl->isFromASTFile() &&
          !result.SourceManager->isInSystemHeader(decl->getLocation()))
        own.push_back(decl);
    result.Context->setTraversalScope(own);
  }
};

struct RaddleModule : tidy::ClangTidyModule {
  void addCheckFactories(tidy::ClangTidyCheckFactories &factories) override {
    factories.registerCheck<OwnCodeOnly>("raddle-own-code-only");
  }
};

} // namespace

static tidy::ClangTidyModuleRegistry::Add<RaddleModule>
    registration("raddle", "Keeps the checks to Raddle's own code");
