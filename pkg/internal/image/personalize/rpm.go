package personalize

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/osimage/netconf"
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
			if !slices.ContainsFunc(accounts.Groups, func(group types.PasswdGroup) bool { return group.Gid != nil && *group.Gid == *user.GID }) && user.Name != "root" {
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
