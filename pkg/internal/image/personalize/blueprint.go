package personalize

import (
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"golang.org/x/crypto/bcrypt"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/input/field"
)

// layerBlueprint adds the parts of a blueprint that are not in the OS: what is secret,
// what lives in /var, and the CAs that Ignition needs before the OS runs.
func (r *renderer) layerBlueprint(bp *blueprint.Blueprint) {
	custom := bp.Customizations
	for _, user := range custom.Users {
		if user.Password != "" {
			r.layerPassword(user)
		}
		if user.Key != "" {
			r.layerKeys(user.Name, strings.Split(user.Key, "\n"))
		}
	}
	for _, key := range custom.SSHKeys {
		r.layerKeys(key.User, strings.Split(key.Key, "\n"))
		r.accounts.Users = append(r.accounts.Users, need(bp, "customizations.sshkey.user", key.User))
	}
	for _, certificate := range custom.CACerts.PEMCerts {
		var spec types.Config
		spec.Ignition.Security.TLS.CertificateAuthorities = []types.Resource{ignition.Inline([]byte(certificate))}
		r.layer(spec)
	}

	var state types.Storage
	for _, d := range custom.Directories {
		if r.byIgnition(d.InOS(), d.User, d.Group) {
			directory := types.Directory{Node: types.Node{Path: field.RealPath(d.Path)}}
			directory.Mode = new(int(d.UnixMode()))
			r.setOwners(&directory.Node, "customizations.directories", d.User, d.Group)
			state.Directories = append(state.Directories, directory)
		}
	}
	for _, f := range custom.Files {
		if r.byIgnition(f.InOS(), f.User, f.Group) {
			file := newFile(field.RealPath(f.Path), []byte(f.Data), int(f.UnixMode()))
			r.setOwners(&file.Node, "customizations.files", f.User, f.Group)
			state.Files = append(state.Files, file)
		}
	}
	r.layer(types.Config{Storage: state})
}

func (r *renderer) layerPassword(user blueprint.User) {
	hash := user.Password
	if !user.PasswordIsHashed() {
		hashed, err := bcrypt.GenerateFromPassword([]byte(user.Password), bcrypt.DefaultCost)
		r.problems.Add(err)
		hash = string(hashed)
	}
	r.layer(types.Config{Passwd: types.Passwd{Users: []types.PasswdUser{{Name: user.Name, PasswordHash: &hash}}}})
}

func (r *renderer) setOwners(node *types.Node, table string, user, group blueprint.Owner) {
	resolve := func(owner blueprint.Owner, field string, needs *[]ignition.Need) (id *int, name *string) {
		if owner == "" {
			return nil, nil
		}
		if number, numeric := owner.ID(); numeric {
			return &number, nil
		}
		*needs = append(*needs, need(r.target.Blueprint, field, string(owner)))
		return nil, new(string(owner))
	}
	node.User.ID, node.User.Name = resolve(user, table+".user", &r.needs.Users)
	node.Group.ID, node.Group.Name = resolve(group, table+".group", &r.needs.Groups)
}

func need(bp *blueprint.Blueprint, field, name string) ignition.Need {
	file, line := bp.Where(field, name)
	return ignition.Need{Name: name, Place: problem.Problem{File: file, Line: line, Field: field}}
}
