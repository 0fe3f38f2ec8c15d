package authorization

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/revocationfile"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
)

const (
	nodeUserPrefix = "system:node:"
	// The API server notes a client's certificate under credentialIDKey.
	credentialIDKey    = "authentication.kubernetes.io/credential-id"
	credentialIDPrefix = "X509SHA256="
	// nodeNameKey has the node of the pod that a service account token was made for.
	nodeNameKey = "authentication.kubernetes.io/node-name"

	// itemsPerAuthorizer keeps each expression below CEL's limit of 100,000 characters.
	itemsPerAuthorizer = 250
)

// denials are the credentials that the API server must deny.
type denials struct {
	ledger clusterstate.Revocations
	// holders is clusterstate.Holders.Certificates.
	holders map[string][]string
}

// sourcePaths are the files that readDenials reads.
var sourcePaths = []string{clusterstate.RevocationsSeedPath, clusterstate.RevocationsPath, clusterstate.HoldersPath}

func readDenials(root string) (denials, error) {
	ledger, err := revocationfile.ReadAll(root)
	if err != nil {
		return denials{}, err
	}
	var holders clusterstate.Holders
	err = jsonfile.Read(filepath.Join(root, clusterstate.HoldersPath), &holders)
	if errors.Is(err, fs.ErrNotExist) {
		return denials{ledger, assumedHolders(ledger)}, nil
	} else if err != nil {
		return denials{}, problem.Errorf("%w", err).WithRemedy("restart %s, which writes it again", clusterstate.ControllerUnit)
	}
	return denials{ledger, holders.Certificates}, nil
}

// assumedHolders is for a new control plane, whose API server runs some seconds before its
// controller. Until then it denies each name that went from a revoked machine to another.
func assumedHolders(ledger clusterstate.Revocations) map[string][]string {
	holders := map[string][]string{}
	for _, entry := range ledger.Entries {
		if entry.Node != "" && len(entry.DeviceIDs) > 0 {
			holders[entry.Node] = nil
		}
	}
	return holders
}

// revoked returns a user for each revocation in force. The key changes when a name is revoked a second time.
func (d denials) revoked() map[string]kubeapi.Identity {
	identities := map[string]kubeapi.Identity{}
	for _, entry := range d.ledger.Entries {
		if entry.Node != "" && !entry.Lifted {
			identities[fmt.Sprintf("node/%s/%d", entry.Node, entry.Change)] = kubeapi.Identity{User: nodeUserPrefix + entry.Node}
		}
	}
	for _, certificate := range d.ledger.Certificates {
		extra := map[string][]string{credentialIDKey: {credentialIDPrefix + certificate.SHA256}}
		identities["certificate/"+certificate.SHA256] = kubeapi.Identity{User: "revoked", Extra: extra}
	}
	for _, user := range d.ledger.Users {
		identities[user.Group()] = kubeapi.Identity{User: user.Name, Groups: []string{user.Group()}}
	}
	return identities
}

// authorizers returns none while nothing is denied, so a request then costs no more than before.
func (d denials) authorizers() []authorizer {
	var result []authorizer
	add := func(kind denialKind, expressions ...string) {
		result = append(result, kind.authorizer(len(result), expressions))
	}

	var revokedNames, revokedCertificates []string
	for _, entry := range d.ledger.Entries {
		if entry.Node != "" && !entry.Lifted {
			revokedNames = append(revokedNames, entry.Node)
		}
	}
	for _, certificate := range d.ledger.Certificates {
		revokedCertificates = append(revokedCertificates, certificate.SHA256)
	}
	for names := range slices.Chunk(revokedNames, itemsPerAuthorizer) {
		add(revokedNode, isNodeAmong(names)+" || "+hasExtraAmong(nodeNameKey, celList("", names)))
	}
	for fingerprints := range slices.Chunk(revokedCertificates, itemsPerAuthorizer) {
		add(revokedCertificate, hasCertificateAmong(fingerprints))
	}
	for users := range slices.Chunk(d.ledger.Users, itemsPerAuthorizer) {
		add(revokedUser, isUserAmong(users))
	}
	for names := range slices.Chunk(slices.Sorted(maps.Keys(d.holders)), itemsPerAuthorizer) {
		// A certificate has one name, so one list serves for all of these names.
		var allowed []string
		for _, name := range names {
			allowed = append(allowed, d.holders[name]...)
		}
		if len(allowed) == 0 {
			add(replacedNode, isNodeAmong(names))
		} else {
			add(replacedNode, isNodeAmong(names), "!"+hasCertificateAmong(allowed))
		}
	}
	return result
}

func isNodeAmong(names []string) string {
	return "request.user in " + celList(nodeUserPrefix, names)
}

func isUserAmong(users []clusterstate.RevokedUser) string {
	var groups []string
	for _, user := range users {
		groups = append(groups, user.Group())
	}
	return "request.groups.exists(group, group in " + celList("", groups) + ")"
}

func hasCertificateAmong(fingerprints []string) string {
	return hasExtraAmong(credentialIDKey, celList(credentialIDPrefix, fingerprints))
}

func hasExtraAmong(key, list string) string {
	return fmt.Sprintf("(%[1]q in request.extra && request.extra[%[1]q].exists(value, value in %[2]s))", key, list)
}

// celList quotes each item, so that no text in a ledger can end the list. CEL has Go's escapes.
func celList(prefix string, items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.QuoteToASCII(prefix + item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
