package clusterstate

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// The groups of people's certificates. An admin's has clustertls.Admins instead.
const (
	// Viewers may read all but Secrets. Editors are Viewers too.
	Viewers = "imgbuild:viewers"
	Editors = "imgbuild:editors"
)

// UsersName names the ConfigMap of the Users.
const UsersName = "users"

// Users lists the credentials that have been made for people. It decides nothing: it lets an operator see them.
type Users struct {
	Version     int          `json:"version"`
	Credentials []Credential `json:"credentials,omitempty"`
}

// Credential stands for a person's certificates of one role.
type Credential struct {
	User
	Role    string    `json:"role"`
	Expires time.Time `json:"expires"`
}

// User is a person between two revocations.
type User struct {
	Name string `json:"name"`
	// Generation counts the earlier revocations of the name.
	Generation int `json:"generation"`
}

// Group is in each of the user's certificates. A revocation denies the group, and so needs no list of them.
func (u User) Group() string { return fmt.Sprintf("imgbuild:user:%s:%d", u.Name, u.Generation) }

// RevokedUser is a User who is denied for good.
type RevokedUser struct {
	User
	Time time.Time `json:"time"`
}

// RevokedUserReason is what an API server tells a RevokedUser.
const RevokedUserReason = "this user's credentials are revoked: ask an admin for a new one"

// UserNamed returns the generation of a name that is not revoked.
func (r Revocations) UserNamed(name string) User {
	user := User{Name: name}
	for _, revoked := range r.Users {
		if revoked.Name == name {
			user.Generation = max(user.Generation, revoked.Generation+1)
		}
	}
	return user
}

// HoldsUser reports whether one of a certificate's groups is that of a revoked user.
func (r Revocations) HoldsUser(groups ...string) bool {
	return slices.ContainsFunc(r.Users, func(u RevokedUser) bool { return slices.Contains(groups, u.Group()) })
}

func mergeUsers(some, others []RevokedUser) []RevokedUser {
	all := slices.Concat(some, others)
	slices.SortFunc(all, func(a, b RevokedUser) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Generation, b.Generation), a.Time.Compare(b.Time))
	})
	return slices.CompactFunc(all, func(a, b RevokedUser) bool { return a.User == b.User })
}

// OutlineName names the ConfigMap of the Outline.
const OutlineName = "outline"

// Outline is what Viewers get in place of the Spec, which is a Secret.
type Outline struct {
	Version    int    `json:"version"`
	SpecDigest string `json:"specDigest"`
	// Spec is the encoded result of clusterspec.Spec.WithoutSecrets.
	Spec []byte `json:"spec"`
}
