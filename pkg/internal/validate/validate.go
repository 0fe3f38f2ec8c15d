// Package validate checks an input file of any kind, without building anything.
package validate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/cluster/manifest"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/pool/poolfile"
)

// Report is what was understood of one file, normalised, with secrets masked.
type Report struct {
	File string `json:"file"`
	// Kind is "blueprint", "cluster", "cluster-settings", "shared", "inventory", "pool", "worker-pool", "manifest", "node-file", an
	// ignition.Kind, a joinfile.Kind, or "credential" for a broken one of those. It
	// is empty when the file is of no known kind.
	Kind     string       `json:"kind,omitempty"`
	Valid    bool         `json:"valid"`
	Problems problem.List `json:"problems,omitempty"`
	Notices  problem.List `json:"notices,omitempty"`

	// A valid file has one of these.
	Blueprint  *blueprint.Blueprint `json:"blueprint,omitempty"`
	Ignition   json.RawMessage      `json:"ignition,omitempty"`
	Credential *joinfile.Summary    `json:"credential,omitempty"`
	Cluster    *Cluster             `json:"cluster,omitempty"`
	Inventory  []inventory.Machine  `json:"inventory,omitzero"`
	Pool       string               `json:"pool,omitempty"`
	WorkerPool *poolfile.Pool       `json:"workerPool,omitempty"`
	Objects    []Object             `json:"objects,omitempty"`

	options Options
}

// File checks the file at path, whose kind it tells by content, or the cluster directory there.
func File(path string, options Options) Report {
	report := Report{File: path, options: options}
	err := report.read()
	report.Problems.Add(err)
	report.Valid = err == nil
	return report
}

func (r *Report) read() error {
	if clusterdir.IsShared(r.File) {
		return r.checkShared()
	}
	if info, err := os.Stat(r.File); err == nil && info.IsDir() {
		return r.checkDirectory()
	}
	data, err := textfile.ReadBytes(r.File, ignition.MaxSize)
	if err != nil {
		return err
	}
	text, err := textfile.Decode(data)
	if err == nil {
		return r.check(text)
	}
	// Of all the kinds, only a spreadsheet's comes in a code page.
	if inventory.Recognize(r.File, data) {
		return r.checkInventory(data)
	}
	return fmt.Errorf("%s: %w", r.File, err)
}

// tomlStart matches a file whose first statement is a TOML header or assignment. Only the
// start tells: a blueprint can hold a kubeconfig or YAML, and they can hold TOML. A Markdown
// fence is skipped, so that the error is TOML's.
var tomlStart = regexp.MustCompile(`^(\s*(#|\x60{3}).*\n)*[\s\x{a0}]*(\[\[?[ \t]*["']?[A-Za-z]|["']?[\w.-]+["']?[ \t\x{a0}]*=)`)

func (r *Report) check(text []byte) error {
	otherUserData := ignition.CheckOtherUserData(text)
	isJoinScript := bytes.HasPrefix(text, []byte("#!")) && detect.IsCredential(text)
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return problem.Problem{File: r.File, Cause: "the file is empty", Remedy: "check that it was saved"}
	case joinfile.IsProfileName(r.File) && !isBlueprint(r.File, text):
		return r.checkProfile(text)
	case inventory.Announced(r.File, text):
		return r.checkInventory(text)
	case tomlStart.Match(text) && clusterdir.RecognizeSettings(text):
		return r.checkSettings(text)
	case tomlStart.Match(text) && poolfile.Recognize(text):
		return r.checkWorkerPool(text)
	case tomlStart.Match(text):
		return r.checkBlueprint(text)
	case otherUserData != nil && !isJoinScript:
		return problem.At(r.File, 0, "", otherUserData)
	case clusterdir.RecognizePool(r.File, text):
		return r.checkPool(text)
	case manifest.Recognize(text):
		return r.checkManifest(text)
	case ignition.Recognize(text):
		return r.checkIgnition(text)
	case detect.IsCredential(text):
		return r.checkCredential(text)
	case inventory.Recognize(r.File, text):
		return r.checkInventory(text)
	}
	return problem.Problem{
		File:  r.File,
		Cause: "this is not a blueprint, a Butane or Ignition config, a kubeconfig, a kubeadm join command or a file of a cluster directory",
		Remedy: `a blueprint is TOML, Butane is YAML with 'variant:', Ignition is JSON with "ignition", ` +
			"an inventory has a row that names its columns, and a pool's kubelet settings go in the cluster's pools/NAME.yaml",
	}
}

// isBlueprint is asked of a node.toml, as a blueprint may have that name too.
func isBlueprint(path string, text []byte) bool {
	_, err := blueprint.ParseFor("", path, text)
	return err == nil || bytes.Contains(text, []byte("[customizations")) || bytes.Contains(text, []byte("[[packages"))
}

func (r *Report) checkProfile(text []byte) error {
	r.Kind = "node-file"
	if _, err := joinfile.ParseProfile(text); err != nil {
		return fmt.Errorf("%s: %w", r.File, err)
	}
	return nil
}

func (r *Report) checkWorkerPool(text []byte) error {
	r.Kind = "worker-pool"
	pool, err := poolfile.Parse(r.File, text)
	if err == nil {
		r.WorkerPool = &pool
	}
	return err
}

func (r *Report) checkIgnition(text []byte) error {
	r.Kind = string(ignition.KindOf(text))
	image, files := r.options.target()
	reader := ignition.Reader{FilesDir: r.options.FilesDir}
	if distro.Of(image.Distro).RPM {
		reader.Base = ignition.RPM
	}
	config, err := reader.Parse(r.File, text)
	if err != nil {
		return err
	}
	r.Notices = config.Notices
	// What only an ISO refuses is no fault of the file.
	r.Notices.Add(config.CheckLive())
	var needs ignition.Needs
	needs.Add(config)
	files.AddIgnition(config.Spec(), needs)
	if err := r.checkOnNode(files, image); err != nil {
		return err
	}
	raw, err := ignition.Encode(config.Spec())
	if err != nil {
		return r.inFile(err)
	}
	r.Ignition, err = ignition.Masked(raw)
	return err
}

func (r *Report) checkCredential(text []byte) error {
	r.Kind = "credential"
	beside, err := os.OpenRoot(filepath.Dir(r.File))
	if err != nil {
		return err
	}
	defer beside.Close()
	credential, err := joinfile.Parse(text, beside.FS())
	if err != nil {
		return r.inFile(err)
	}
	if _, err := credential.CheckServerIsRemote(); err != nil {
		return r.inFile(err)
	}
	r.Kind, r.Credential = string(credential.Kind), new(credential.Summary())
	return nil
}

// inFile names the file in problems that do not know it.
func (r *Report) inFile(err error) error {
	var problems problem.List
	problems.Add(err)
	for i := range problems {
		problems[i].File = r.File
	}
	return problems
}
