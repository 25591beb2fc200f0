# Needs a C compiler, and the Vulkan loader and headers of version 1.3 or later.
# If they are not installed, set VULKAN_SDK, or CPPFLAGS and LDFLAGS.

CFLAGS ?= -O1 -g -Wall -Wextra

ifdef VULKAN_SDK
override CPPFLAGS += -I"$(VULKAN_SDK)/include"
override LDFLAGS += -L"$(VULKAN_SDK)/lib"
endif

reproduce: reproduce.c
	$(CC) $(CPPFLAGS) $(CFLAGS) -o $@ reproduce.c $(LDFLAGS) -lvulkan -lm $(LDLIBS)

run: reproduce
	./reproduce

clean:
	rm -f reproduce

.PHONY: run clean
