package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const binfmtDir = "/proc/sys/fs/binfmt_misc"

// Emulator returns the program in a tools tree that runs an architecture's programs.
func Emulator(arch string) string { return "/usr/bin/qemu-" + cpuarch.Of(arch).Machine }

// hostEmulates reports whether the host's table runs an architecture's programs, also in another root.
func hostEmulates(arch string) bool {
	entry := fileio.Text(binfmtDir, filepath.Base(Emulator(arch)))
	return regexp.MustCompile(`(?ms)\Aenabled$.*^flags: \w*F`).MatchString(entry)
}

// mountTable gives the user namespace a binfmt table of its own. A kernel that has only the host's refuses this.
func mountTable(arch string) error {
	if err := unix.Mount("binfmt_misc", binfmtDir, "binfmt_misc", 0, ""); err != nil {
		return problem.Errorf("this kernel cannot run %s programs in a user namespace (%w)", arch, err).
			WithRemedy("use Linux 6.7 or later and run 'sudo modprobe binfmt_misc', or install qemu-user-static")
	}
	return nil
}

// emulate has the tools tree's emulator run an architecture's programs, in this sandbox alone.
func emulate(arch string, withTools bool) error {
	if err := mountTable(arch); err != nil || !withTools {
		return err
	}
	// The start of a 64-bit ELF header, up to its machine. The mask lets programs be position-independent.
	const header, mask = `\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00`, `\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff`
	// With F, the kernel keeps the emulator open, and so it also works after a chroot.
	rule := fmt.Sprintf(`:%s:M::%s\x%02x\x00:%s:%s:PF`, arch, header, uint8(cpuarch.Of(arch).ELF), mask, Emulator(arch))
	if arch == cpuarch.ARM64 {
		// The default processor has pointer authentication, which is very slow to emulate.
		if err := os.Setenv("QEMU_CPU", "cortex-a72"); err != nil {
			return err
		}
	}
	return os.WriteFile(binfmtDir+"/register", []byte(rule), 0)
}
