//go:build containers_image_openpgp

package rpmostree

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/osbuild/image-builder/pkg/customizations/fsnode"
	"github.com/osbuild/image-builder/pkg/depsolvednf"
	"github.com/osbuild/image-builder/pkg/manifest"
	"github.com/osbuild/image-builder/pkg/osbuild"
	"github.com/osbuild/image-builder/pkg/ostree"

	"imgbuild/pkg/internal/image"
)

// configPath is where the initramfs of these bases looks for a config. The first boot removes it.
const configPath = "/boot/ignition/config.ign"

// document is a manifest as the library has written it, as far as it is changed here.
type document struct {
	Version   string     `json:"version"`
	Pipelines []pipeline `json:"pipelines"`
	Sources   struct {
		Librepo *osbuild.LibrepoSource `json:"org.osbuild.librepo,omitempty"`
		Inline  *osbuild.InlineSource  `json:"org.osbuild.inline,omitempty"`
	} `json:"sources"`
}

type pipeline struct {
	Name   string  `json:"name"`
	Build  string  `json:"build,omitempty"`
	Runner string  `json:"runner,omitempty"`
	Stages []stage `json:"stages"`
}

type stage struct {
	Type    string          `json:"type"`
	Inputs  json.RawMessage `json:"inputs,omitempty"`
	Options json.RawMessage `json:"options,omitempty"`
	Devices json.RawMessage `json:"devices,omitempty"`
	Mounts  json.RawMessage `json:"mounts,omitempty"`
}

// Describe returns one manifest that composes the commit and makes the medium of it. The library
// gives each its own, and expects a web server between them.
func Describe(r Request) (Manifest, error) {
	l, err := openLibrary(r.Blueprint)
	if err != nil {
		return Manifest{}, err
	}
	commit, err := l.commit(r.Ref, r.System)
	if err != nil {
		return Manifest{}, err
	}
	parts := []*manifest.Manifest{commit}
	if r.Format != image.OSTree {
		medium, err := l.medium(r.Ref, r.Device)
		if err != nil {
			return Manifest{}, err
		}
		parts = append(parts, medium)
	}
	wanted, err := chains(parts...)
	if err != nil {
		return Manifest{}, err
	}
	solved, err := l.unpin(r, wanted)
	if err != nil {
		return Manifest{}, err
	}
	var whole document
	for _, part := range parts {
		if err := whole.add(part, solved, r.Ref); err != nil {
			return Manifest{}, err
		}
	}
	result, err := whole.finish(r)
	if err == nil {
		result.JSON, err = json.MarshalIndent(whole, "", " ")
	}
	return result, err
}

// add takes the pipelines that the document lacks. The build root is the same in each part.
func (d *document) add(part *manifest.Manifest, solved map[string]depsolvednf.DepsolveResult, ref string) error {
	commits := map[string][]ostree.CommitSpec{deploymentPipeline: {{Ref: ref, URL: unusedURL, Checksum: strings.Repeat("0", 64)}}}
	text, err := part.Serialize(solved, nil, commits, nil, &manifest.SerializeOptions{RpmDownloader: osbuild.RpmDownloaderLibrepo})
	if err != nil {
		return fmt.Errorf("osbuild's library cannot write the manifest: %w", err)
	}
	earlier := d.Pipelines
	d.Pipelines = nil
	if err := json.Unmarshal(text, d); err != nil { // This adds to the sources' maps.
		return err
	}
	d.Pipelines = append(earlier, slices.DeleteFunc(d.Pipelines, func(p pipeline) bool { return p.Name == buildPipeline && earlier != nil })...)
	return nil
}

func (d *document) finish(r Request) (result Manifest, err error) {
	d.drop("commit-archive")
	switch r.Format {
	case image.OSTree:
		return Manifest{Export: commitPipeline, File: "repo"}, nil
	case image.ISO:
		result = Manifest{Export: "bootiso", File: "simplified-installer.iso"}
	case image.Raw:
		result = Manifest{Export: diskPipeline, File: "disk.img"}
		d.drop("xz")
	case image.QCOW2:
		result = Manifest{Export: "qcow2", File: "disk.qcow2"}
		d.drop("xz")
		convert, err := stagesOf(osbuild.NewQEMUStage(osbuild.NewQEMUStageOptions(result.File, osbuild.QEMUFormatQCOW2, osbuild.QCOW2Options{}),
			osbuild.NewQemuStagePipelineFilesInputs(diskPipeline, "disk.img")))
		if err != nil {
			return result, err
		}
		d.Pipelines = append(d.Pipelines, pipeline{Name: result.Export, Build: "name:" + buildPipeline, Stages: convert})
	}
	result.Secret = fmt.Sprintf("sha256:%x", sha256.Sum256(r.Ignition))
	d.Sources.Inline.AddItem(string(r.Ignition))
	deployment := d.pipeline(deploymentPipeline)
	if err := errors.Join(deployment.chain(r.Ref), deployment.embed(r.Ignition)); err != nil || r.Format != image.ISO {
		return result, err
	}
	return result, d.guardInstaller(r.Wipe)
}

// pipeline returns a pipeline without stages if there is none of that name.
func (d *document) pipeline(name string) *pipeline {
	if i := slices.IndexFunc(d.Pipelines, func(p pipeline) bool { return p.Name == name }); i >= 0 {
		return &d.Pipelines[i]
	}
	return &pipeline{Name: name}
}

func (d *document) drop(name string) {
	d.Pipelines = slices.DeleteFunc(d.Pipelines, func(p pipeline) bool { return p.Name == name })
}

func (p *pipeline) find(stageTypes ...string) (int, error) {
	if i := slices.IndexFunc(p.Stages, func(s stage) bool { return slices.Contains(stageTypes, s.Type) }); i >= 0 {
		return i, nil
	}
	return 0, fmt.Errorf("the pipeline %s of osbuild's library has no stage %s", p.Name, strings.Join(stageTypes, " or "))
}

// chain has the deployment take its commit from that pipeline, and know no server to update from.
func (p *pipeline) chain(ref string) error {
	p.Stages = slices.DeleteFunc(p.Stages, func(s stage) bool { return s.Type == "org.osbuild.ostree.remotes" })
	i, err := p.find("org.osbuild.ostree.pull")
	if err == nil {
		p.Stages[i].Inputs, err = json.Marshal(osbuild.NewOstreePullStageInputs("org.osbuild.pipeline", "name:"+commitPipeline, ref))
	}
	return err
}

// embed writes the config before the deployment is labelled for SELinux. The library's disks can only be given a URL.
func (p *pipeline) embed(ignition []byte) error {
	file, fileErr := fsnode.NewFile(configPath, new(os.FileMode(0o600)), nil, nil, ignition)
	i, err := p.find("org.osbuild.ostree.selinux")
	if err := errors.Join(fileErr, err); err != nil {
		return err
	}
	folder := osbuild.NewMkdirStage(&osbuild.MkdirStageOptions{Paths: []osbuild.MkdirStagePath{{Path: path.Dir(configPath), Mode: new(os.FileMode(0o700))}}})
	added, err := stagesOf(append([]*osbuild.Stage{folder}, osbuild.GenFileNodesStages([]*fsnode.File{file})...)...)
	p.Stages = slices.Insert(p.Stages, i, added...)
	return err
}

func stagesOf(typed ...*osbuild.Stage) (stages []stage, err error) {
	text, err := json.Marshal(typed)
	if err == nil {
		err = json.Unmarshal(text, &stages)
	}
	return stages, err
}
