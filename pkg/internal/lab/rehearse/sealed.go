package rehearse

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/swtpm"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/progress"
)

// Debian's firmware with Secure Boot, and its variables in setup mode.
const (
	firmwareCode   = "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd"
	blankVariables = "/usr/share/OVMF/OVMF_VARS_4M.fd"
)

func checkSealedHost() error {
	if _, err := exec.LookPath(swtpm.Program); err != nil || !fileio.Exists(firmwareCode) {
		return problem.New("a sealed machine needs a TPM and UEFI firmware", "install the packages swtpm and ovmf")
	}
	return nil
}

// takeSealingKey reads the key without which a sealed image takes no config.
func (i *testedImage) takeSealingKey(file string) (err error) {
	switch {
	case i.info.SealingKey == "" && file == "":
		return nil
	case i.info.SealingKey == "":
		return problem.Errorf("%s is not sealed", i.path).WithRemedy("leave out --sealing-key")
	case file == "":
		return problem.Errorf("%s is sealed, and takes only a config that its key has signed", i.path).WithRemedy("give --sealing-key CLUSTER/secrets/sealing.key")
	}
	if i.sealingKey, err = sealingkey.Read(file); err != nil {
		return err
	}
	if id := i.sealingKey.ID(); id != i.info.SealingKey {
		return problem.Errorf("%s is signed with the sealing key %s, and this is %s", i.path, i.info.SealingKey, id).WithRemedy("name the image's key")
	}
	return checkSealedHost()
}

// findSealedWorker builds one, with a key of its own, where the user has named no image.
func (r *rehearsal) findSealedWorker(ctx context.Context) error {
	isWanted := slices.ContainsFunc(r.Scenarios, func(s Scenario) bool { return s.NeedsSealed })
	canRun := checkSealedHost() == nil && r.worker.info.Image.Distro == distro.Debian && r.worker.info.Image.Arch == cpuarch.AMD64
	if r.Image != "" || !isWanted || !canRun {
		r.sealedWorker = r.worker
		return nil
	}
	key, err := sealingkey.New("rehearsal")
	if err != nil {
		return err
	}
	request := build.Request{
		Source: r.workerSource(), Formats: []string{image.QCOW2}, Output: filepath.Join(r.dir, "sealed"),
		Blank: true, Sealed: true, Site: personalize.Options{SealingKey: filepath.Join(r.dir, "sealing.key")},
	}
	if err := os.WriteFile(request.Site.SealingKey, key.Encode(), 0o600); err != nil {
		return err
	}
	images, err := build.Run(ctx, request, progress.New(r.Progress))
	if err != nil {
		return err
	}
	r.sealedWorker, err = readWorker(images[0].Path)
	r.sealedWorker.sealingKey = key
	return err
}

func (g *guest) variablesPath() string { return filepath.Join(g.dir, "variables.fd") }

func (g *guest) sealedArguments() []string {
	return []string{
		"-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on",
		"-drive", "if=pflash,format=raw,readonly=on,file=" + firmwareCode, "-drive", "if=pflash,format=raw,file=" + quoted(g.variablesPath()),
		"-chardev", "socket,id=tpm,path=" + quoted(swtpm.TPM(g.dir).Socket()), "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-tis,tpmdev=tpm",
	}
}

// powerBoardOn starts the TPM. A new guest gets a firmware in setup mode.
func (g *guest) powerBoardOn(ctx context.Context) (err error) {
	if !fileio.Exists(g.variablesPath()) {
		if err := command.Run(ctx, "install", "--mode=0600", "--", blankVariables, g.variablesPath()); err != nil {
			return err
		}
	}
	g.tpm, err = swtpm.TPM(g.dir).Start(ctx)
	return err
}
