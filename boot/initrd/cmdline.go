package initrd

import (
	"os"
	"slices"
	"strings"

	"imgbuild/internal/osimage/bootmenu"
)

// cmdline is the kernel's arguments.
type cmdline []string

func readCmdline() (cmdline, error) {
	data, err := os.ReadFile("/proc/cmdline")
	return bootmenu.SplitArgs(string(data)), err
}

// value returns the value of the last argument of that name, and whether there is one.
func (c cmdline) value(name string) (string, bool) {
	for _, arg := range slices.Backward(c) {
		if key, value, _ := strings.Cut(strings.ReplaceAll(arg, `"`, ""), "="); key == name {
			return value, true
		}
	}
	return "", false
}
