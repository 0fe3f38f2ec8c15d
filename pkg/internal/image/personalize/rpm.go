package personalize

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/nodeconfig"
)

// layerRPM adds what the Debian base has in its OS or does in its initramfs. rpm-ostree would put
// accounts in /usr, where no password or key could be added to them.
func (r *renderer) layerRPM(node nodeconfig.Config) {
	r.layerKeyfiles(node.Network)
	custom := r.target.Blueprint.Customizations
	// Configs that are written for Debian or CoreOS count on this group.
	accounts := types.Passwd{Groups: []types.PasswdGroup{{Name: "sudo", System: new(true)}}}
	for _, group := range custom.Groups {
		accounts.Groups = slices.DeleteFunc(accounts.Groups, func(other types.PasswdGroup) bool { return other.Name == group.Name })
		accounts.Groups = append(accounts.Groups, types.PasswdGroup{Name: group.Name, Gid: group.GID})
	}
	for _, user := range custom.Users {
		account := types.PasswdUser{Name: user.Name, UID: user.UID, Gecos: optional(user.Description), HomeDir: optional(user.Home), Shell: optional(user.Shell)}
		if user.GID != nil {
			account.PrimaryGroup = new(strconv.Itoa(*user.GID))
			if !slices.ContainsFunc(accounts.Groups, func(group types.PasswdGroup) bool { return group.Gid != nil && *group.Gid == *user.GID }) &&
				user.Name != "root" {
				accounts.Groups = append(accounts.Groups, types.PasswdGroup{Name: user.Name, Gid: user.GID})
			}
		}
		for _, group := range user.Groups {
			account.Groups = append(account.Groups, types.Group(group))
		}
		accounts.Users = append(accounts.Users, account)
	}
	r.layer(types.Config{Passwd: accounts})
}

// byIgnition reports whether a file or folder of the blueprint waits for the first boot. On an
// RPM base its owner does not exist before that.
func (r *renderer) byIgnition(inOS bool, user, group blueprint.Owner) bool {
	return !inOS || r.base == ignition.RPM && (!user.IsRoot() || !group.IsRoot())
}

func (r *renderer) layerKeyfiles(network nodeconfig.Network) {
	files, err := netconf.Keyfiles(network, nil)
	if err != nil {
		r.problems.Add(fmt.Errorf("network.vlan: %w", err))
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		r.layerFile(path, files[path], 0o600)
	}
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// renderCoreOS lays the flags over the config of a stock CoreOS ISO, which has no agent of ours.
func (s *Site) renderCoreOS(embedded []byte) (Result, error) {
	r := &renderer{Site: s}
	var err error
	if r.merged, err = ignition.Decode(embedded); err != nil {
		return Result{}, err
	}
	for _, flag := range []struct {
		name  string
		given bool
	}{
		{"--cluster or IMGBUILD_CLUSTER", s.cluster != nil}, {"--label", len(s.node.Labels) > 0}, {"--join-url", s.node.Join.URL != ""},
		{"--install-to", s.node.Install.To != ""}, {"--wipe", s.node.Install.Wipe}, {"--release-key", len(s.node.ReleaseKeys) > 0},
	} {
		if flag.given {
			r.problems.Add(problem.Problem{Field: flag.name, Cause: "a CoreOS ISO has nothing of imgbuild's that would read this",
				Remedy: "leave it out, or build an image with --distro=fedora-44"})
		}
	}
	// Nothing records the earlier flags, so new ones could only replace them all.
	if !reflect.ValueOf(s.node.Network).IsZero() &&
		slices.ContainsFunc(r.merged.Storage.Files, func(file types.File) bool { return netconf.IsKeyfile(file.Path) }) {
		r.problems.Add(problem.New("this ISO has network settings from imgbuild already", "start from the stock ISO, and give all network flags at once"))
	}
	r.layerConfigs()
	if s.node.Name != "" {
		r.layerFile("/etc/hostname", []byte(s.node.Name+"\n"), 0o644)
	}
	if len(s.sshKeys) > 0 {
		r.layerKeys("core", s.sshKeys)
	}
	network, problems := netconf.Check(s.node.Network)
	r.problems.Add(problems)
	r.layerKeyfiles(network)
	if err := r.problems.Err(); err != nil {
		return Result{}, err
	}
	if r.Ignition, err = ignition.EncodeForAny(r.merged); err != nil {
		return Result{}, err
	}
	r.Secret, err = ignition.MayHoldSecret(r.Ignition)
	return r.Result, err
}
