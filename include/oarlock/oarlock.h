#pragma once

#include "oarlock/backward.h"
#include "oarlock/checkpoint.h"
#include "oarlock/error.h"
#include "oarlock/executor.h"
#include "oarlock/io.h"
#include "oarlock/lazy.h"
#include "oarlock/models.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"
#include "oarlock/optimizer.h"
#include "oarlock/optimizer/gradient_merge.h"
#include "oarlock/program.h"
