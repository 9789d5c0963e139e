#include "support/OwnAlgorithms.h"

namespace gradstep::test {

Algorithm withKernels(const AdEMAMix& settings) { return settings; }
Algorithm withKernels(const Ornate& settings) { return settings; }
Algorithm withKernels(const Careless& settings) { return settings; }
Algorithm withKernels(const Centred& settings) { return settings; }

}  // namespace gradstep::test
