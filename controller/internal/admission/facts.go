package admission

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

const (
	maxNameLength   = 63 // of the hostname label
	maxSerialLength = 128
	maxMACs         = 128
	maxTokenLength  = 256
)

// CheckFacts makes sure that facts can be stored and shown. Its errors quote none of them.
func CheckFacts(facts enrol.Facts) error {
	hardware := facts.Hardware
	switch {
	case !IsName(facts.Name):
		return errors.New("the name must be at most 63 lower-case letters, digits, '-' or '.', with a letter or digit at each end")
	case facts.Role != nodeconfig.Worker && facts.Role != nodeconfig.ControlPlane:
		return errors.New("the role is unknown")
	case hardware.UUID != "" && !isUUID(hardware.UUID):
		return errors.New("the UUID is not in its standard form")
	case len(hardware.Serial) > maxSerialLength || strings.ContainsFunc(hardware.Serial, func(r rune) bool { return !unicode.IsGraphic(r) }):
		return fmt.Errorf("the serial number must be at most %d bytes of printable text", maxSerialLength)
	case len(hardware.MACs) > maxMACs:
		return fmt.Errorf("there are more than %d MACs", maxMACs)
	case slices.ContainsFunc(hardware.MACs, func(mac string) bool { return !isMAC(mac) }):
		return errors.New("a MAC is not in lower case with colons")
	case len(facts.Token) > maxTokenLength:
		return errors.New("the token is too long to be a bootstrap token")
	}
	return nil
}

// IsName reports whether a Node, its hostname label and its record can have this name.
func IsName(name string) bool {
	return len(name) <= maxNameLength && len(validation.IsDNS1123Subdomain(name)) == 0
}

func isUUID(text string) bool {
	id, err := uuid.Parse(text)
	return err == nil && strings.EqualFold(id.String(), text)
}

func isMAC(text string) bool {
	mac, err := net.ParseMAC(text)
	return err == nil && mac.String() == text
}

// IsReservedName reports whether a serving certificate for name would let a node pass for
// the API server or for a Service.
func IsReservedName(spec clusterspec.Spec, name string) bool {
	host, _, _ := strings.Cut(name, ".")
	_, notAddress := netip.ParseAddr(name)
	return host == "localhost" || name == "kubernetes" || name == "kubernetes.default" || notAddress == nil ||
		strings.HasSuffix(name, ".svc") || strings.HasSuffix(name, ".svc."+spec.Cluster.DNSDomain) ||
		strings.EqualFold(name, spec.EndpointHost()) ||
		slices.ContainsFunc(spec.SANs, func(san string) bool { return strings.EqualFold(san, name) })
}
