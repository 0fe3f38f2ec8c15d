package media

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/nodeconfig"
)

const (
	gibibyte = 1 << 30
	// applianceDisk is the disk before it goes into the archive.
	applianceDisk = sandbox.OutputDir + "/disk"
)

// appliance is what the descriptions of a box and an OVA say.
type appliance struct {
	nodeconfig.Image
	vm.Size
	// Capacity is the size of the disk, and DiskFileSize that of its file, in bytes.
	Capacity, DiskFileSize int64
}

// writeBox writes a box of vagrant-libvirt's first format.
func writeBox(ctx context.Context, described nodeconfig.Image) error {
	if err := writeQCOW2(ctx, applianceDisk); err != nil {
		return err
	}
	capacity, sizeErr := image.DiskSize(applianceDisk)
	box := appliance{Image: described, Size: vm.DefaultSize(described.Role)}
	box.DiskGiB = int((capacity + gibibyte - 1) / gibibyte)
	metadata, metadataErr := config(box, "box-metadata.json.tmpl")
	vagrantfile, vagrantfileErr := config(box, "box-Vagrantfile.tmpl")
	if err := errors.Join(sizeErr, metadataErr, vagrantfileErr); err != nil {
		return err
	}
	return writeArchive(described, []member{{"metadata.json", metadata}, {"Vagrantfile", vagrantfile}}, image.BoxDisk)
}

func writeOVA(ctx context.Context, described nodeconfig.Image) error {
	const descriptorName = "imgbuild.ovf"
	capacity, err := writeVMDK(ctx)
	if err != nil {
		return err
	}
	disk, err := os.Open(applianceDisk)
	if err != nil {
		return err
	}
	defer disk.Close()
	diskLine, diskErr := image.ManifestLine(image.OVADisk, disk)
	size, sizeErr := disk.Seek(0, io.SeekEnd)
	descriptor, descriptorErr := config(appliance{described, vm.DefaultSize(described.Role), capacity, size}, "ova.ovf.tmpl")
	descriptorLine, lineErr := image.ManifestLine(descriptorName, bytes.NewReader(descriptor))
	if err := errors.Join(diskErr, sizeErr, descriptorErr, lineErr); err != nil {
		return err
	}
	return writeArchive(described, []member{{descriptorName, descriptor}, {image.OVAManifest, slices.Concat(descriptorLine, diskLine)}}, image.OVADisk)
}

// writeVMDK converts the disk with noise in its config slot. Noise does not compress, which
// leaves room there for any config.
func writeVMDK(ctx context.Context) (capacity int64, err error) {
	const overlay, noisePath = sandbox.WorkDir + "/overlay.qcow2", sandbox.WorkDir + "/noise"
	noise := make([]byte, configarea.SlotSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	if err := writeFile(noisePath, noise); err != nil {
		return 0, err
	}
	slot := bootlayout.ForSystem(0).Partitions[bootlayout.ConfigPartition].Start + configarea.SlotOffset
	for _, line := range [][]string{
		{"qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", rawInput, overlay},
		{"qemu-img", "resize", "-f", "qcow2", overlay, spareRoom},
		{"qemu-io", "-f", "qcow2", "-c", fmt.Sprintf("write -s %s %d %d", noisePath, slot, len(noise)), overlay},
		{"qemu-img", "convert", "-f", "qcow2", "-O", "vmdk", "-o", "subformat=streamOptimized,adapter_type=lsilogic,compat6", overlay, applianceDisk},
	} {
		if err := command.Run(ctx, line[0], line[1:]...); err != nil {
			return 0, err
		}
	}
	if err := image.BlankVMDK(applianceDisk); err != nil {
		return 0, err
	}
	return image.DiskSize(overlay)
}

type member struct {
	name string
	data []byte
}

// writeArchive writes the members and then applianceDisk, which it removes.
func writeArchive(image nodeconfig.Image, members []member, diskName string) (err error) {
	disk, err := os.Open(applianceDisk)
	if err != nil {
		return err
	}
	defer disk.Close()
	stat, err := disk.Stat()
	if err != nil {
		return err
	}
	file, err := os.Create(output)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	add := func(name string, size int64, content io.Reader) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: image.Created, Format: tar.FormatUSTAR})
		}
		if err == nil {
			_, err = io.Copy(archive, content)
		}
	}
	for _, m := range members {
		add(m.name, int64(len(m.data)), bytes.NewReader(m.data))
	}
	add(diskName, stat.Size(), disk)
	return errors.Join(err, archive.Close(), file.Close(), os.Remove(applianceDisk))
}
