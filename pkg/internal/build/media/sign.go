package media

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/api/sealing"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/uki"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sysroot"
)

// The keys are in the sandbox's memory, and nowhere else but in their own file.
const (
	secureBootKey  = sandbox.WorkDir + "/secure-boot.key"
	certificate    = sandbox.WorkDir + "/secure-boot.crt"
	policyKey      = sandbox.WorkDir + "/policy.key"
	policyPublic   = sandbox.WorkDir + "/policy.pub"
	unsignedLoader = "/usr/lib/systemd/boot/efi/systemd-bootx64.efi"
)

// sealedArgs keep systemd from taking units, credentials or a memory image that nobody has signed.
var sealedArgs = []string{"systemd.import_credentials=no", "systemd.tpm2_wait=no", "noresume", "oops=panic"}

// signingKeys are PEM.
type signingKeys struct {
	SecureBoot, Certificate, Policy, PolicyPublic []byte
	Trust                                         sealing.Trust
}

// signer makes the signed files of one system.
type signer struct {
	system sysroot.Sysroot
	sealed bootlayout.Sealed
}

func newSigner(ctx context.Context, system sysroot.Sysroot, keys signingKeys) (signer, error) {
	s := signer{system, bootlayout.Sealed{Trust: keys.Trust, Commit: system.Commit}}
	const list = sandbox.WorkDir + "/keys.esl"
	err := errors.Join(writeFile(secureBootKey, keys.SecureBoot), writeFile(certificate, keys.Certificate),
		writeFile(policyKey, keys.Policy), writeFile(policyPublic, keys.PolicyPublic),
		command.Run(ctx, "cert-to-efi-sig-list", certificate, list))
	for name, update := range map[string]*[]byte{"PK": &s.sealed.PK, "KEK": &s.sealed.KEK, "db": &s.sealed.DB} {
		path := sandbox.WorkDir + "/" + name + ".auth"
		// Firmware refuses an update that is not later than the one before.
		if err == nil {
			err = command.Run(ctx, "sign-efi-sig-list", "-t", time.Now().UTC().Format(time.DateTime), "-k", secureBootKey, "-c", certificate, name, list, path)
		}
		if err == nil {
			*update, err = os.ReadFile(path)
		}
	}
	return s, err
}

// program returns a UEFI program with its signature.
func (signer) program(ctx context.Context, path string) ([]byte, error) {
	const signed = sandbox.WorkDir + "/program.efi"
	if err := command.Run(ctx, "sbsign", "--key", secureBootKey, "--cert", certificate, "--output", signed, path); err != nil {
		return nil, err
	}
	return os.ReadFile(signed)
}

func (s signer) kernelArgs(more ...string) []string {
	return slices.Concat(s.system.KernelArgs, sealedArgs, more)
}

// image returns the signed boot image. Its initramfs is the system's, followed by these files.
func (s signer) image(ctx context.Context, args []string, files ...member) ([]byte, error) {
	const extra, cmdline, release, signed = sandbox.WorkDir + "/extra.img", sandbox.WorkDir + "/cmdline", sandbox.WorkDir + "/os-release", sandbox.WorkDir + "/image.efi"
	var archive bytes.Buffer
	description, err := json.Marshal(s.sealed)
	err = errors.Join(err, writeCPIO(&archive, append(files, member{bootlayout.SealedPath, description})))
	if err := errors.Join(err, writeFile(extra, archive.Bytes()), writeFile(cmdline, []byte(strings.Join(args, " "))), writeFile(release, []byte("ID=imgbuild\n"))); err != nil {
		return nil, err
	}
	err = command.Run(ctx, "ukify", "build", "--output="+signed, "--cmdline=@"+cmdline, "--os-release=@"+release, "--uname="+s.system.Kernel,
		"--linux="+systemDir+"/"+sysroot.KernelFile, "--no-sign-kernel", "--initrd="+systemDir+"/"+sysroot.InitramfsFile, "--initrd="+extra,
		"--signtool=sbsign", "--secureboot-private-key="+secureBootKey, "--secureboot-certificate="+certificate,
		// ukify would sign for every phase of a boot, and so let a thief's own system ask the TPM.
		"--pcr-private-key="+policyKey, "--pcrpkey="+policyPublic, "--pcr-banks=sha256", "--phases=enter-initrd")
	if err != nil {
		return nil, err
	}
	return os.ReadFile(signed)
}

// outline returns the boot image of a disk that is encrypted already.
func (s signer) outline(ctx context.Context) (uki.Outline, error) {
	image, err := s.image(ctx, s.kernelArgs())
	if err != nil {
		return uki.Outline{}, err
	}
	const tree = sandbox.WorkDir + "/boot-files"
	var paths []string
	for _, name := range []string{sysroot.KernelFile, sysroot.InitramfsFile} {
		path := fmt.Sprintf("/usr/lib/modules/%s/%s", s.system.Kernel, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(tree+path), 0o755), os.Symlink(systemDir+"/"+name, tree+path)); err != nil {
			return uki.Outline{}, err
		}
		paths = append(paths, path)
	}
	return uki.NewOutline(image, os.DirFS(tree), paths...)
}

// installer returns the boot image of an ISO or a PXE image, which carries all that goes onto the ESP.
func (s signer) installer(ctx context.Context, arg string, files ...member) (image []byte, err error) {
	installed, outlineErr := s.outline(ctx)
	loader, err := s.program(ctx, unsignedLoader)
	if err := errors.Join(outlineErr, err); err != nil {
		return nil, err
	}
	s.sealed.Installed, s.sealed.Loader = installed, loader
	return s.image(ctx, s.kernelArgs(arg), files...)
}
