#pragma once

#include "oarlock/backward.h"
#include "oarlock/error.h"
#include "oarlock/executor.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "oarlock/program.h"
