package nodecheck

import (
	"debug/elf"
	"strings"

	"imgbuild/internal/osimage/cpuarch"
)

// checkArchitecture refuses a program that the node's processor cannot run.
func (c *checker) checkArchitecture() {
	for _, file := range c.Files {
		if c.image.Arch == "" || !file.hasText() || !file.executable() {
			continue
		}
		// Of the many other kinds, a 32-bit program may run, and some are firmware for a device.
		if program, err := elf.NewFile(strings.NewReader(file.Text)); err == nil && cpuarch.OfELF(program.Machine) == cpuarch.Other(c.image.Arch) {
			c.refuse(file.Place, file.Path+" is a program for "+cpuarch.OfELF(program.Machine)+", and the image is for "+c.image.Arch,
				"give a build of it for linux/"+c.image.Arch)
		}
	}
}
