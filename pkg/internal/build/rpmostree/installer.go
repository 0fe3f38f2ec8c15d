//go:build containers_image_openpgp

package rpmostree

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/osbuild/image-builder/pkg/customizations/fsnode"
	"github.com/osbuild/image-builder/pkg/osbuild"
)

// diskCheckFiles are in the folder installer. They run before coreos-installer, which erases whatever it is given.
var diskCheckFiles = []string{"/usr/libexec/imgbuild-check-disk", "/usr/lib/systemd/system/coreos-installer.service.d/imgbuild.conf"}

// guardInstaller keeps an ISO from installing over its own finished work, and over any data without wipe.
// It knows its work by the ID of the partition table, which is a digest of all that the ISO holds.
func (d *document) guardInstaller(wipe bool) error {
	text, err := json.Marshal(d)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(text)
	id := fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
	if err := d.setDiskID(id); err != nil {
		return err
	}
	args := []string{"imgbuild.disk-id=" + id}
	if wipe {
		args = append(args, "imgbuild.wipe")
	}
	if err := d.addInstallerArgs(args); err != nil {
		return err
	}
	return d.addDiskCheck()
}

func (d *document) setDiskID(id string) error {
	disk := d.pipeline(diskPipeline)
	i, err := disk.find("org.osbuild.sfdisk", "org.osbuild.sgdisk")
	if err != nil {
		return err
	}
	return setOption(&disk.Stages[i], "uuid", id)
}

// addInstallerArgs puts them into the menus of both UEFI and BIOS, for which the library takes none.
func (d *document) addInstallerArgs(args []string) error {
	const existing = `"coreos.inst.install_dev=`
	var added []byte
	for _, arg := range args {
		added = fmt.Appendf(added, "%q,", arg)
	}
	err := errors.New("osbuild's library has written no boot menu for the installer")
	for _, p := range d.Pipelines {
		for i, s := range p.Stages {
			if (s.Type == "org.osbuild.grub2.iso" || s.Type == "org.osbuild.isolinux") && bytes.Contains(s.Options, []byte(existing)) {
				p.Stages[i].Options = bytes.Replace(s.Options, []byte(existing), append(slices.Clone(added), existing...), 1)
				err = nil
			}
		}
	}
	return err
}

func (d *document) addDiskCheck() error {
	installer := d.pipeline(installerPipeline)
	i, err := installer.find("org.osbuild.dracut")
	if err != nil {
		return err
	}
	var dracut osbuild.DracutStageOptions
	if err := json.Unmarshal(installer.Stages[i].Options, &dracut); err != nil {
		return err
	}
	if err := setOption(&installer.Stages[i], "install", slices.Concat(dracut.Install, diskCheckFiles)); err != nil {
		return err
	}
	var folders osbuild.MkdirStageOptions
	var files []*fsnode.File
	for _, name := range diskCheckFiles {
		data, err := embedded.ReadFile("installer" + name)
		if err != nil {
			return err
		}
		mode := os.FileMode(0o644)
		if bytes.HasPrefix(data, []byte("#!")) {
			mode = 0o755
		}
		file, err := fsnode.NewFile(name, &mode, nil, nil, data)
		if err != nil {
			return err
		}
		files = append(files, file)
		folders.Paths = append(folders.Paths, osbuild.MkdirStagePath{Path: path.Dir(name), Parents: true, ExistOk: true})
		d.Sources.Inline.AddItem(string(data))
	}
	added, err := stagesOf(append([]*osbuild.Stage{osbuild.NewMkdirStage(&folders)}, osbuild.GenFileNodesStages(files)...)...)
	installer.Stages = slices.Insert(installer.Stages, i, added...)
	return err
}

func setOption[T any](s *stage, key string, value T) (err error) {
	var options map[string]json.RawMessage
	if err := json.Unmarshal(s.Options, &options); err != nil {
		return err
	}
	if options[key], err = json.Marshal(value); err != nil {
		return err
	}
	s.Options, err = json.Marshal(options)
	return err
}
