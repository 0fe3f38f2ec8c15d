// Package media turns a deployed system into an ISO, a PXE image, a disk, an appliance or an
// ostree repository. What it makes is blank: it holds no Ignition config, and so no secret.
package media

import (
	"context"
	"embed"
	"fmt"
	"path/filepath"
	"strings"

	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sysroot"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// Formats are the image formats that Make makes.
var Formats = []string{image.ISO, image.Raw, image.QCOW2, image.OSTree, image.PXE, image.Vagrant, image.OVA}

// PCFormats describe an x86 machine, and so exist only for that.
var PCFormats = []string{image.Vagrant, image.OVA}

// Paths in the sandbox.
const (
	systemDir  = sandbox.InputDir + "/system"
	loadersDir = sandbox.InputDir + "/loaders/"
	boardDir   = sandbox.InputDir + "/board"
	rawInput   = sandbox.InputDir + "/raw"
	output     = sandbox.OutputDir + "/" + mediumName
)

const mediumName = "medium"

// sources holds GRUB's configs.
//
//go:embed files
var sources embed.FS

// Maker makes the media of one system.
type Maker struct {
	Cache    *cache.Cache
	Progress *progress.Display
	Tools    string
	System   sysroot.Sysroot
	Info     image.Info
	// Loaders is the folder of iPXE's programs, for a PXE image.
	Loaders string
	// Board is the folder of the files that a single-board computer reads from the ESP, if the image is for one.
	Board string
	// Small trades time for size in an ISO or a PXE image.
	Small bool
}

type input struct {
	Format   string
	Small    bool
	HasBoard bool
	System   sysroot.Sysroot
	Image    nodeconfig.Image
	// ISOFiles make an embed area. Like ConfigPartition, they hold no config.
	ISOFiles        map[string][]byte
	ConfigPartition []byte
}

var job = sandbox.Job[input]{Name: "medium", Work: write}

func init() { job.Serve() }

// Make returns the path of a blank medium in the cache.
func (m Maker) Make(ctx context.Context, format string) (string, error) {
	small := m.Small && (image.IsLive(format) || format == rootFormat)
	m.Info.SealingKey = "" // What Make makes for a sealed image serves every key.
	key := cache.KeyOf(struct {
		Format, System, Loaders, Board string
		Info                           image.Info
		Small                          bool
	}{format, filepath.Base(m.System.Dir), strings.TrimPrefix(m.Loaders, m.Cache.Dir()), strings.TrimPrefix(m.Board, m.Cache.Dir()), m.Info, small})
	dir, err := m.Cache.Entry(ctx, "media", key, func(dir string) error {
		work, err := m.input(format)
		if err != nil {
			return err
		}
		work.Small = small
		inputs := map[string]string{"system": m.System.Dir}
		if work.HasBoard {
			inputs["board"] = m.Board
		}
		switch format {
		case image.PXE:
			inputs["loaders"] = m.Loaders
		case image.QCOW2, image.Vagrant, image.OVA:
			inputs["raw"], err = m.Make(ctx, image.Raw)
		}
		if err != nil {
			return err
		}
		return m.Progress.Step("Making the "+format+" image", func() error {
			return job.Run(ctx, sandbox.Mounts{Tools: m.Tools, Inputs: inputs, Output: dir}, m.Info.Image.Created, work)
		})
	})
	return filepath.Join(dir, mediumName), err
}

func (m Maker) input(format string) (in input, err error) {
	in = input{Format: format, System: m.System, Image: m.Info.Image, HasBoard: m.Board != ""}
	if in.ConfigPartition, err = image.BlankPartition(m.Info); err == nil && format == image.ISO {
		in.ISOFiles, err = image.ISOFiles(m.Info)
	}
	return in, err
}

func write(ctx context.Context, in input) error {
	switch in.Format {
	case image.ISO:
		return writeISO(ctx, in)
	case image.PXE:
		return writePXE(ctx, in)
	case image.Raw:
		return writeDisk(ctx, in)
	case image.QCOW2:
		return writeQCOW2(ctx, output)
	case image.Vagrant:
		return writeBox(ctx, in.Image)
	case image.OVA:
		return writeOVA(ctx, in.Image)
	case image.OSTree:
		return writeRepository(ctx, in.System)
	case rootFormat:
		return writeRoot(ctx, in)
	}
	return fmt.Errorf("%q is not a format", in.Format)
}
