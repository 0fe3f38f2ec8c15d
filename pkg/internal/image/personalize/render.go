package personalize

import (
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/nodecheck"
	"imgbuild/pkg/internal/image/vagrantbox"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// Target is the image that a config is rendered for.
type Target struct {
	Role nodeconfig.Role
	// Live is set for an ISO and a PXE image, also if they install themselves.
	Live bool
	// Format is the image's, and bounds the size of the config.
	Format string
	// Vagrant is set for a box that is being built.
	Vagrant bool
	// ForAnyCluster is set for a PXE image, which gets its cluster from 'imgbuild serve', and for an
	// ostree commit, which goes to nodes that have one.
	ForAnyCluster bool
	// SealingKey is the ID of a sealed image's key, and otherwise empty.
	SealingKey string
	// Blueprint is set when the image is being built.
	Blueprint *blueprint.Blueprint
	// Embedded is the config that the image has already, when it is being personalised.
	Embedded []byte
	// Outside asks for a config that a platform lays over Embedded, in place of the two merged.
	Outside bool
}

// Result is the config of an image.
type Result struct {
	// Ignition is one config of spec 3.5. The same input gives the same bytes, except for
	// the random salt in the hash of a plain-text password.
	Ignition []byte
	// Notices are for the user to read.
	Notices []string
	// Secret says that the config holds a secret, or content of the user's that may be one.
	Secret bool
	// Node is the node config in it.
	Node nodeconfig.Config

	needs ignition.Needs
	// accounts are the users that the blueprint gives a key to. They need a check of their
	// own, because to Ignition a key for an unknown user is an order to make that user.
	accounts ignition.Needs
	// merged is the whole config, and declared the part that the user's files make.
	merged, declared types.Config
	// userFiles are all of the user's files and units, and image is what a blueprint tells of their OS.
	userFiles nodecheck.Config
	image     nodecheck.Image
}

// Check holds the units, users and groups that the config counts on against those that
// the built OS has.
func (r Result) Check(units, users, groups []string) error {
	var problems problem.List
	problems.Add(r.accounts.Check(r.declared, units, users, groups))
	problems.Add(r.needs.Check(r.merged, units, users, groups))
	return problems.Err()
}

// CheckPaths holds the paths that the user's configs write against those that the built OS has.
func (r Result) CheckPaths(paths map[string]field.Entry) error {
	return r.needs.CheckPaths(r.merged, paths)
}

// Render merges, in this order, the embedded config, the blueprint's part, the role's own
// config, the user's files and the flags.
func (s *Site) Render(target Target) (Result, error) {
	embedded, err := ignition.Decode(target.Embedded)
	if err != nil {
		return Result{}, err
	}
	r := &renderer{Site: s, target: target}
	old, _, err := nodeConfigOf(embedded)
	if err != nil {
		return Result{}, err
	}
	node := r.layerNode(old)
	r.Node = node
	r.checkLiveCluster(old)
	if !target.Outside {
		r.merged = r.withoutStale(embedded, old, node)
	}
	if target.Vagrant {
		r.layerVagrantUser()
	}
	if target.Blueprint != nil {
		r.layerBlueprint(target.Blueprint)
	}
	r.layerRole(node)
	r.layerProxy(node)
	if s.base == ignition.RPM {
		r.layerRPM(node)
	}
	r.layerConfigs()
	r.checkIdentities(embedded, old)
	r.settleFiles(embedded)
	for _, file := range s.files {
		r.layerFile(file.Path, file.Data, int(file.Mode))
	}
	if len(s.sshKeys) > 0 {
		r.layerKeys("root", s.sshKeys)
	}
	r.noteRisks(node)
	r.unlockFromRoot()
	r.checkRowTPM()
	if err := r.problems.Err(); err != nil {
		return Result{}, err
	}
	if r.Ignition, err = ignition.Encode(r.merged); err != nil {
		return Result{}, err
	}
	if target.SealingKey != "" {
		if err := r.sign(); err != nil {
			return Result{}, err
		}
	}
	if target.Outside { // What it counts on may come from beneath.
		r.merged = ignition.Merge(embedded, r.merged)
	}
	if r.Secret, err = mayHoldSecret(r.merged, node); err != nil {
		return Result{}, err
	}
	return r.Result, nil
}

// renderer holds one run of Render.
type renderer struct {
	*Site
	Result
	target   Target
	problems problem.List
}

func (r *renderer) layer(spec types.Config) { r.merged = ignition.Merge(r.merged, spec) }

func (r *renderer) runsLive() bool {
	return r.target.Live && r.Node.Install.To == "" && r.base != ignition.RPM
}

func (r *renderer) note(notice string) { r.Notices = append(r.Notices, notice) }

func (r *renderer) layerConfigs() {
	for _, config := range r.configs {
		if r.runsLive() {
			r.problems.Add(config.CheckLive())
		}
		if r.target.SealingKey == "" {
			r.problems.Add(config.CheckPlain())
		} else {
			r.problems.Add(config.CheckSealed())
		}
		for _, notice := range config.Notices {
			r.note(notice.Error())
		}
		r.needs.Add(config)
		spec := config.Spec()
		r.layer(spec)
		r.declared = ignition.Merge(r.declared, spec)
	}
}

func (r *renderer) layerKeys(user string, keys []string) {
	account := types.PasswdUser{Name: user}
	for _, key := range keys {
		if key := types.SSHAuthorizedKey(key); !slices.Contains(account.SSHAuthorizedKeys, key) {
			account.SSHAuthorizedKeys = append(account.SSHAuthorizedKeys, key)
		}
	}
	r.layer(types.Config{Passwd: types.Passwd{Users: []types.PasswdUser{account}}})
}

func (r *renderer) layerVagrantUser() {
	r.layer(types.Config{Passwd: types.Passwd{Users: []types.PasswdUser{{Name: vagrantbox.User, Groups: []types.Group{"sudo"}, Shell: new("/bin/bash")}}}})
	r.layerKeys(vagrantbox.User, vagrantbox.InsecureKeys)
	r.note("anyone can log in to this box with Vagrant's published key, and become root, until Vagrant has replaced the key")
}

func (r *renderer) layerFile(path string, data []byte, mode int) {
	r.layer(types.Config{Storage: types.Storage{Files: []types.File{newFile(path, data, mode)}}})
}

func newFile(path string, data []byte, mode int) types.File {
	return types.File{
		Node:          types.Node{Path: path, Overwrite: new(true)},
		FileEmbedded1: types.FileEmbedded1{Contents: ignition.Inline(data), Mode: &mode},
	}
}

func hasFile(spec types.Config, path string) bool {
	return slices.ContainsFunc(spec.Storage.Files, func(file types.File) bool { return file.Path == path })
}

func withoutFile(spec types.Config, path string) types.Config {
	spec.Storage.Files = slices.DeleteFunc(slices.Clone(spec.Storage.Files), func(file types.File) bool { return file.Path == path })
	return spec
}
