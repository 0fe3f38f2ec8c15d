package kubernetes

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

var architectures = map[string]struct {
	machine       elf.Machine
	condaPlatform string
}{
	"amd64": {elf.EM_X86_64, "linux-64"},
	"arm64": {elf.EM_AARCH64, "linux-aarch64"},
}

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
		return fmt.Errorf("is larger than the limit of %d MiB: use the release's own %s", maxProgramSize>>20, name)
	}
	program, err := elf.NewFile(file)
	if err != nil || (program.Type != elf.ET_EXEC && program.Type != elf.ET_DYN) {
		return fmt.Errorf("is not a whole Linux program: use the release's %s for linux/%s", name, request.Arch)
	}
	if program.Machine != architectures[request.Arch].machine {
		return fmt.Errorf("is built for %s: use the release's %s for linux/%s",
			strings.TrimPrefix(program.Machine.String(), "EM_"), name, request.Arch)
	}
	// Of a wrapper or a vendor's fork, no more can be told.
	command, isStock := stockCommand(file)
	if !isStock {
		return nil
	}
	if command != name {
		return fmt.Errorf("is really %s: use the release's %s", command, name)
	}
	found, err := holdsVersion(file, request.Version)
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	if !found {
		return fmt.Errorf("is not of Kubernetes %s: set kubernetes.version to the version that it prints", request.Version)
	}
	return nil
}

func stockCommand(file io.ReaderAt) (name string, ok bool) {
	build, err := buildinfo.Read(file)
	if err != nil {
		return "", false
	}
	return strings.CutPrefix(build.Path, "k8s.io/kubernetes/cmd/")
}

// holdsVersion looks for the text that the linker stamps into a release's programs. Their
// build information does not give it.
func holdsVersion(file io.ReaderAt, version string) (bool, error) {
	const step = 1 << 20
	stamp := []byte("v" + version)
	window := make([]byte, step+len(stamp)+1)
	for offset := int64(0); ; offset += step {
		n, err := file.ReadAt(window, offset)
		for rest, found := window[:n], true; found; {
			// 1.34.1 is not 1.34.10.
			if _, rest, found = bytes.Cut(rest, stamp); len(rest) > 0 && (rest[0] < '0' || rest[0] > '9') {
				return true, nil
			}
		}
		if errors.Is(err, io.EOF) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
}
