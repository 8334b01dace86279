#pragma once

// The shared library exports what is declared between these two, and nothing else.
#define OARLOCK_API_BEGIN _Pragma("GCC visibility push(default)")
#define OARLOCK_API_END _Pragma("GCC visibility pop")

// A type that a public class has to name, but that is no part of the API.
#define OARLOCK_HIDDEN __attribute__((visibility("hidden")))
