#pragma once

#include "oarlock/backward.h"
#include "oarlock/error.h"
#include "oarlock/executor.h"
#include "oarlock/io.h"
#include "oarlock/models.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"
#include "oarlock/optimizer.h"
#include "oarlock/program.h"
