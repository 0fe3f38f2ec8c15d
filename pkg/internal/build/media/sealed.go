package media

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/uki"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/ipxe"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sysroot"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/sealingkey"
)

// SealedFormats are the formats that Seal makes.
var SealedFormats = []string{image.ISO, image.Raw, image.QCOW2, image.OSTree, image.PXE}

// rootFormat is the part of a sealed medium that needs no key: a folder with the root image, its description and Ignition.
const (
	rootFormat = "root"
	rootInput  = sandbox.InputDir + "/" + rootFormat
	liveFile   = "live.json"
)

type sealedInput struct {
	input
	Keys signingKeys
}

var sealJob = sandbox.Job[sealedInput]{Name: "seal", Work: writeSealed}

func init() { sealJob.Serve() }

// Seal makes a blank medium that is signed with key, in dir. Nothing that the key has touched enters the cache.
// tools is the tree with the signing tools.
func (m Maker) Seal(ctx context.Context, format string, key *sealingkey.Key, tools, dir string) (string, error) {
	work, err := m.input(format)
	if err != nil {
		return "", err
	}
	unsigned, inputs := rootFormat, map[string]string{"system": m.System.Dir}
	switch format {
	case image.OSTree:
		unsigned = image.OSTree
	case image.PXE:
		inputs["loaders"] = m.Loaders
	}
	if inputs[rootFormat], err = m.Make(ctx, unsigned); err != nil {
		return "", err
	}
	keys := signingKeys{sealingkey.PEM(key.SecureBoot), key.CertificatePEM(), sealingkey.PEM(key.Policy), key.PolicyPublicPEM(), key.Trust()}
	return filepath.Join(dir, mediumName), m.Progress.Step("Signing the "+format+" image", func() error {
		return sealJob.Run(ctx, sandbox.Mounts{Tools: tools, Inputs: inputs, Output: dir}, m.Info.Image.Created, sealedInput{work, keys})
	})
}

func writeRoot(ctx context.Context, in input) error {
	if err := errors.Join(sysroot.Unpack(ctx, systemDir, rootDir), os.Mkdir(output, 0o755)); err != nil {
		return err
	}
	live, err := writeRootImage(ctx, output+"/"+bootlayout.RootFile, in)
	return errors.Join(err, jsonfile.Write(output+"/"+liveFile, live, 0o644),
		command.Run(ctx, "cp", rootDir+in.System.Deployment()+bootlayout.IgnitionInOS, output+bootlayout.IgnitionInInitramfs))
}

func writeSealed(ctx context.Context, in sealedInput) error {
	s, err := newSigner(ctx, in.System, in.Keys)
	if err != nil {
		return err
	}
	if in.Format == image.OSTree {
		return writeSealedRepository(ctx, s)
	}
	description, err := os.ReadFile(rootInput + "/" + liveFile)
	if err != nil {
		return err
	}
	live := member{bootlayout.LivePath, description}
	switch in.Format {
	case image.ISO:
		return writeSealedISO(ctx, s, in, live)
	case image.PXE:
		return writeSealedPXE(ctx, s, in, live)
	case image.QCOW2:
		const raw = sandbox.WorkDir + "/disk.raw"
		if err := writeSealedDisk(ctx, s, in, live, raw); err != nil {
			return err
		}
		return convertToQCOW2(ctx, raw, output)
	}
	return writeSealedDisk(ctx, s, in, live, output)
}

func writeSealedRepository(ctx context.Context, s signer) error {
	outline, err := s.outline(ctx)
	if err != nil {
		return err
	}
	text, err := json.Marshal(outline)
	return errors.Join(err, command.Run(ctx, "cp", "--recursive", "--reflink=auto", rootInput, output), writeFile(output+"/"+image.BootImageFile, text))
}

// writeHelp adds what a person needs if the firmware starts nothing from the medium.
func writeHelp(dir string, keys signingKeys) error {
	const name = "SECURE-BOOT.txt"
	text, err := sources.ReadFile("files/" + name)
	block, _ := pem.Decode(keys.Certificate)
	return errors.Join(err, writeFile(dir+"/"+name, text), writeFile(dir+"/secure-boot.cer", block.Bytes))
}

// biosRefusal returns the arguments for a GRUB that only says that the image needs UEFI.
func biosRefusal(ctx context.Context) ([]string, error) {
	const script, first, memdisk = sandbox.WorkDir + "/bios/grub.cfg", sandbox.WorkDir + "/bios.cfg", sandbox.WorkDir + "/bios.tar"
	text, err := config("", "console.cfg", "sealed-bios.cfg")
	return []string{"--memdisk", memdisk, "--config", first, "memdisk", "tar", "sleep"}, errors.Join(err, writeFile(script, text),
		writeFile(first, []byte("normal (memdisk)/grub.cfg\n")),
		command.Run(ctx, "tar", "--create", "--file", memdisk, "--directory", filepath.Dir(script), filepath.Base(script)))
}

func writeSealedDisk(ctx context.Context, s signer, in sealedInput, live member, path string) error {
	const dir, esp = sandbox.WorkDir + "/esp", sandbox.WorkDir + "/esp.img"
	const seed = rootInput + "/" + bootlayout.RootFile
	signed, imageErr := s.image(ctx, s.kernelArgs(), live)
	loader, loaderErr := s.program(ctx, unsignedLoader)
	info, statErr := os.Stat(seed)
	refusal, err := biosRefusal(ctx)
	if err := errors.Join(imageErr, loaderErr, statErr, err); err != nil {
		return err
	}
	if info.Size() > math.MaxUint32 {
		return problem.New("the compressed OS has more than 4 GiB, the most that the ESP of a sealed disk can carry", "use the format iso or pxe")
	}
	layout := bootlayout.ForSealedImage(in.System.Unpacked, info.Size())
	err = errors.Join(
		uki.ESP(dir).Init(loader, in.System.Commit, func(out io.Writer) error { _, err := out.Write(signed); return err }),
		writeHelp(dir, in.Keys),
		makeESP(ctx, dir, esp, layout.Partitions[bootlayout.ESPPartition].Size),
		command.Run(ctx, "mcopy", "-Q", "-i", esp, seed, "::"+bootlayout.SeedPath),
		writeFile(path, nil),
		os.Truncate(path, layout.Size))
	if err != nil {
		return err
	}
	disk, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = disk.WriteAt(in.ConfigPartition, layout.Partitions[bootlayout.ConfigPartition].Start)
	id := func(purpose string) string { return stableID(in.System.Commit, "sealed "+purpose) }
	return errors.Join(err, installBIOSGRUB(ctx, disk, layout.Partitions[bootlayout.BIOSPartition], refusal...), disk.Close(),
		copyIntoDisk(ctx, esp, path, layout.Partitions[bootlayout.ESPPartition]),
		layout.WriteTable(ctx, path, sectorSize, id, false))
}

func writeSealedISO(ctx context.Context, s signer, in sealedInput, live member) error {
	const dir, espDir, esp = sandbox.WorkDir + "/iso", sandbox.WorkDir + "/esp", sandbox.WorkDir + "/esp.img"
	rootImage := image.LiveRootPath(in.System.Commit)
	signed, imageErr := s.installer(ctx, bootlayout.LiveArg+"="+rootImage, live)
	refusal, err := biosRefusal(ctx)
	errs := []error{
		imageErr, err, writeFile(espDir+"/"+uki.LoaderPath, signed), writeHelp(espDir, in.Keys), writeHelp(dir, in.Keys),
		makeESP(ctx, espDir, esp, int64(len(signed)/mebibyte+4)*mebibyte),
		os.MkdirAll(filepath.Dir(dir+isoBIOSImage), 0o755), makeBIOSImage(ctx, "i386-pc-eltorito", "/boot/grub", dir+isoBIOSImage, refusal...),
	}
	for path, data := range in.ISOFiles {
		errs = append(errs, writeFile(dir+path, data))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return makeISO(ctx, dir, esp, true, rootImage+"="+rootInput+"/"+bootlayout.RootFile)
}

func writeSealedPXE(ctx context.Context, s signer, in sealedInput, live member) error {
	ignition, err := os.ReadFile(rootInput + bootlayout.IgnitionInInitramfs)
	if err != nil {
		return err
	}
	signed, imageErr := s.installer(ctx, bootlayout.NetbootArg, live, member{bootlayout.IgnitionInInitramfs, ignition})
	loader, loaderErr := s.program(ctx, loadersDir+image.PXEUEFILoader)
	script, err := ipxe.BootSealed("", in.System.KernelArgs)
	return errors.Join(imageErr, loaderErr, err,
		writeFile(output+"/"+image.PXESignedImage, signed), writeFile(output+"/"+image.PXEUEFILoader, loader), writeFile(output+"/"+image.PXEScript, script),
		writeHelp(output, in.Keys),
		command.Run(ctx, "install", "--mode=0644", loadersDir+image.PXEBIOSLoader, rootInput+"/"+bootlayout.RootFile, output))
}
