#pragma once

/// @file
/// The main header, which declares the matrix, the update functions, Optimizer and Weights. Include
/// it as `<gradstep/gradstep.h>`.

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/matrix/Orthogonalize.h"
#include "gradstep/matrix/PNorm.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/Updates.h"
#include "gradstep/optimizers/Weights.h"
