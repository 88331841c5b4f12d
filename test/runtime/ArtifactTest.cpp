//===- ArtifactTest.cpp - Opening and loading artifacts -------------------===//

#include "runtime/Abi.h"
#include "test/runtime/Fixture.h"

#include <filesystem>
#include <fstream>

// Callers that are already compiled count on these.
static_assert(sizeof(RaddleValue) == 160 && offsetof(RaddleValue, shape) == 16);
static_assert(offsetof(RaddleCallOptions, statistics) == 32);
static_assert(offsetof(RaddleStatistics, tempBytes) == 48);

static std::string readArtifact(const std::string &name) {
  std::ifstream file(findArtifact(name), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

static std::string tryOpen(const std::string &bytes) {
  RaddleArtifact *artifact = nullptr;
  RaddleError *error =
      raddleArtifactOpenBytes(bytes.data(), bytes.size(), &artifact);
  raddleArtifactRelease(artifact);
  return outcome(error);
}

static size_t findNote(const std::string &bytes) {
  return bytes.find("Raddle") - offsetof(raddle::abi::Note, owner);
}

TEST(Artifact, ListsItsSignature) {
  RaddleArtifact *artifact = nullptr;
  ASSERT_EQ(
      outcome(raddleArtifactOpen(findArtifact("update").c_str(), &artifact)),
      "ok");
  EXPECT_EQ(raddleArtifactArch(artifact), 90);
  ASSERT_EQ(raddleArtifactNumEntries(artifact), 1u);
  EXPECT_EQ(raddleArtifactEntry(artifact, 1), nullptr);
  const RaddleEntry &entry = *raddleArtifactEntry(artifact, 0);
  EXPECT_STREQ(entry.name, "update");
  ASSERT_EQ(entry.numArguments, 2u);
  EXPECT_EQ(entry.arguments[0]->element, RADDLE_F32);
  EXPECT_EQ(entry.arguments[0]->shape[0], 4);
  EXPECT_TRUE(entry.arguments[0]->writable);
  EXPECT_EQ(entry.arguments[1]->shape[0], RADDLE_DYNAMIC);
  EXPECT_FALSE(entry.arguments[1]->writable);
  ASSERT_EQ(entry.numResults, 3u);
  EXPECT_EQ(entry.results[1]->rank, RADDLE_SCALAR);
  raddleArtifactRelease(artifact);
}

TEST(Artifact, RefusesForeignFiles) {
  EXPECT_EQ(tryOpen(""), "not a Raddle artifact");
  EXPECT_EQ(tryOpen("func.func @main() { return }"), "not a Raddle artifact");
  RaddleArtifact *artifact = nullptr;
  EXPECT_EQ(outcome(raddleArtifactOpen(RADDLE_SPY, &artifact)),
            RADDLE_SPY ": not a Raddle artifact");
  EXPECT_THAT(outcome(raddleArtifactOpen(RADDLE_ARTIFACTS, &artifact)),
              HasSubstr("not a regular file"));
  EXPECT_THAT(
      outcome(raddleArtifactOpen(findArtifact("none").c_str(), &artifact)),
      HasSubstr("No such file"));
}

TEST(Artifact, RefusesDamageAnywhere) {
  const std::string whole = readArtifact("scale");
  ASSERT_EQ(tryOpen(whole), "ok");
  EXPECT_THAT(tryOpen(whole.substr(0, whole.size() - 1)),
              HasSubstr("cut short"));
  for (size_t at = 0; at < whole.size(); at += at < 1024 ? 1 : 37) {
    std::string damaged = whole;
    damaged[at] ^= 1 << at % 8;
    ASSERT_NE(tryOpen(damaged), "ok") << at;
    ASSERT_NE(tryOpen(whole.substr(0, at)), "ok") << at;
  }
}

TEST(Artifact, RefusesWhatALaterCompilerMade) {
  std::string later = readArtifact("scale");
  ++later[findNote(later) + offsetof(raddle::abi::Note, version)];
  EXPECT_THAT(tryOpen(later), HasSubstr("has format 2"));

  later = readArtifact("scale");
  later.replace(later.find("raddle_launch"), 13, "raddle_future");
  uint64_t checksum = raddle::abi::computeChecksum(later, findNote(later));
  std::memcpy(&later[findNote(later) + offsetof(raddle::abi::Note, checksum)],
              &checksum, sizeof(checksum));
  EXPECT_THAT(tryOpen(later), HasSubstr("needs raddle_future"));
}

TEST(Artifact, IsReadAgainAfterItsFileChanges) {
  std::string path = testing::TempDir() + "raddle-" + std::to_string(getpid());
  RaddleArtifact *artifacts[2] = {};
  for (int index : {0, 1}) {
    std::ofstream(path) << readArtifact(index ? "swap" : "scale");
    ASSERT_EQ(outcome(raddleArtifactOpen(path.c_str(), &artifacts[index])),
              "ok");
  }
  std::filesystem::remove(path);
  EXPECT_STREQ(raddleArtifactEntry(artifacts[0], 0)->name, "scale");
  EXPECT_STREQ(raddleArtifactEntry(artifacts[1], 0)->name, "swap");
  for (RaddleArtifact *artifact : artifacts)
    raddleArtifactRelease(artifact);
}

TEST(Device, SaysWhatIsWrongWithTheDriver) {
  RaddleDevice *device = nullptr;
  RaddleError *error =
      raddleDeviceOpen(findArtifact("none").c_str(), 0, &device);
  ASSERT_TRUE(error);
  EXPECT_EQ(raddleErrorCode(error), RADDLE_ERROR_NO_DEVICE);
  EXPECT_THAT(outcome(error), HasSubstr("needs NVIDIA's driver"));
  EXPECT_THAT(outcome(raddleDeviceOpen("libm.so.6", 0, &device)),
              HasSubstr("libm.so.6 lacks cu"));
  EXPECT_THAT(outcome(raddleDeviceOpen(RADDLE_SPY, 7, &device)),
              HasSubstr("cannot find GPU 7"));
}

TEST_F(Runtime, CanInsistOnTheCubin) {
  EXPECT_EQ(tryLoad("scale", RADDLE_LOAD_CUBIN_ONLY),
            "cannot load the kernels' cubin: cuModuleLoadDataEx gave "
            "CUDA_ERROR_NO_BINARY_FOR_GPU");
}

TEST_F(Runtime, RefusesCodeForAnotherGpu) {
  raddleDeviceRelease(device);
  SIMULATOR(raddleSimSetArch)("sm_86");
  ASSERT_EQ(outcome(raddleDeviceOpen(RADDLE_SPY, 0, &device)), "ok");
  EXPECT_EQ(raddleDeviceArch(device), 86);
  EXPECT_EQ(tryLoad("scale"), "ok");
  EXPECT_THAT(tryLoad("update"),
              HasSubstr("is sm_86; compile it with --arch sm_80"));
}
