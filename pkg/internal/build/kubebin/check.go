package kubebin

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
)

// checkProgram catches a wrong file without running it. Its errors follow the file's name.
func checkProgram(path, name string, request Request) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("cannot be read: %w", errors.Unwrap(err))
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	if info.Size() > maxProgramSize {
		return problem.Errorf("is larger than the limit of %d MiB", maxProgramSize>>20).WithRemedy("use the release's own %s", name)
	}
	program, err := elf.NewFile(file)
	if err != nil || (program.Type != elf.ET_EXEC && program.Type != elf.ET_DYN) {
		return problem.Errorf("is not a whole Linux program").WithRemedy("use the release's %s for linux/%s", name, request.Arch)
	}
	if program.Machine != cpuarch.Of(request.Arch).ELF {
		return problem.Errorf("is built for %s", cpuarch.OfELF(program.Machine)).
			WithRemedy("use the release's %s for linux/%s", name, request.Arch)
	}
	return checkStamps(file, name, request.Version)
}

// checkStamps looks for the texts that the linker puts in a release's programs. Package
// buildinfo cannot read most of conda-forge's, and does not give the version.
func checkStamps(file io.ReaderAt, name, version string) error {
	command, isStock, err := textAfter(file, "path\tk8s.io/kubernetes/cmd/", func([]byte) bool { return true })
	if err != nil || !isStock { // of a wrapper or a vendor's fork, no more can be told
		return err
	}
	if command, _, _ := bytes.Cut(command, []byte("\n")); string(command) != name {
		return problem.Errorf("is really %s", command).WithRemedy("use the release's %s", name)
	}
	// 1.34.1 is not 1.34.10.
	_, found, err := textAfter(file, "v"+version, func(rest []byte) bool { return rest[0] < '0' || rest[0] > '9' })
	if err == nil && !found {
		return problem.Errorf("is not of Kubernetes %s", version).WithRemedy("set kubernetes.version to the version that it prints")
	}
	return err
}

// textAfter returns the few bytes that follow the first stamp for which accept likes them.
func textAfter(file io.ReaderAt, stamp string, accept func(rest []byte) bool) (text []byte, found bool, err error) {
	const step, textSize = 1 << 20, 64
	window := make([]byte, step+len(stamp)+textSize)
	for offset := int64(0); ; offset += step {
		n, err := file.ReadAt(window, offset)
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			return nil, false, fmt.Errorf("cannot be read: %w", err)
		}
		for rest := window[:n]; len(rest) > 0; {
			_, rest, _ = bytes.Cut(rest, []byte(stamp))
			// Text that the window cuts short is whole in the next one.
			if (len(rest) >= textSize || (atEnd && len(rest) > 0)) && accept(rest) {
				return rest[:min(len(rest), textSize)], true, nil
			}
		}
		if atEnd {
			return nil, false, nil
		}
	}
}
