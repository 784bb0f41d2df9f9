/* What every part of nsbox uses. */
#pragma once

#include "base/capabilities.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/ids.h"
#include "base/landlock.h"
#include "base/loop.h"
#include "base/memory.h"
#include "base/mount.h"
#include "base/namespaces.h"
#include "base/open.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
