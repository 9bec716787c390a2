package amis

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
)

// windowsText is the user's PowerShell, and their other elements for EC2Launch.
type windowsText struct {
	scripts  []string
	elements []string
}

var (
	launchElement = regexp.MustCompile(`(?i)^<(powershell|powershellArguments|script|persist|runAsLocalSystem|detach)>`)
	powershellTag = regexp.MustCompile(`(?i)</?powershell>`)
	otherFormat   = regexp.MustCompile(`(?i)^(#!/bin/(ba)?sh|#cloud-config|MIME-Version:|Content-Type:|\[settings|version:\s)`)
)

// parseWindows takes bare PowerShell, or elements such as <powershell> and <persist>.
func parseWindows(text string) (userText, error) {
	var t windowsText
	rest := strings.TrimSpace(text)
	switch {
	case otherFormat.MatchString(rest):
		return nil, errors.New("must be PowerShell for a Windows family, with or without <powershell> tags")
	case rest != "" && !launchElement.MatchString(rest):
		t.scripts, rest = []string{text}, ""
	}
	for rest != "" {
		opening := launchElement.FindStringSubmatch(rest)
		if opening == nil {
			return nil, fmt.Errorf("the text %.30q is outside <powershell> and would never run", rest)
		}
		closing := regexp.MustCompile(`(?i)</` + opening[1] + `>`).FindStringIndex(rest)
		if closing == nil {
			return nil, fmt.Errorf("%s is never closed", opening[0])
		}
		if strings.EqualFold(opening[1], "powershell") {
			t.scripts = append(t.scripts, rest[len(opening[0]):closing[0]])
		} else {
			t.elements = append(t.elements, rest[:closing[1]])
		}
		rest = strings.TrimSpace(rest[closing[1]:])
	}
	if tag := powershellTag.FindString(strings.Join(t.scripts, "\n") + strings.Join(t.elements, "\n")); tag != "" {
		return nil, fmt.Errorf("has %s in the middle of a script, where EC2Launch would cut it", tag)
	}
	return t, nil
}

func (windowsText) settings() textSettings { return textSettings{} }

func (t windowsText) merge(n node) (string, error) {
	var out strings.Builder
	out.WriteString("<powershell>\n")
	for _, script := range t.scripts {
		// The empty line ends a last line that asks to be continued.
		out.WriteString(script + "\n\n")
	}
	out.WriteString(`& "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1"`)
	parameter := func(name, value string) {
		if value != "" {
			out.WriteString(" -" + name + " " + powershellQuote(value))
		}
	}
	parameter("EKSClusterName", n.Cluster.Name)
	parameter("APIServerEndpoint", n.Cluster.Endpoint)
	parameter("Base64ClusterCA", n.Cluster.CertificateAuthority)
	parameter("ServiceCIDR", n.Cluster.ServiceCIDR)
	if len(n.Kubelet.ClusterDNS) > 0 {
		parameter("DNSClusterIP", n.Kubelet.ClusterDNS[0])
	}
	parameter("KubeletExtraArgs", n.extraArgs())
	// EC2Launch logs only the output and error streams.
	out.WriteString(" 3>&1 4>&1 5>&1 6>&1\n</powershell>\n")
	for _, element := range t.elements {
		out.WriteString(element + "\n")
	}
	return out.String(), nil
}

// powershellQuote returns an expression, in printable ASCII, whose value is the
// text. Other characters go by number: PowerShell takes curly quotes for quotes,
// and version 5.1 finds them among the bytes of other UTF-8 characters too. So
// does a "<" that could open a tag.
func powershellQuote(text string) string {
	var out strings.Builder
	units, plain := utf16.Encode([]rune(text)), true
	for i, unit := range units {
		opensTag := unit == '<' && i+1 < len(units) && (units[i+1] < '0' || units[i+1] > '9')
		switch {
		case unit == '\'':
			out.WriteString("''")
		case unit < ' ' || unit > '~' || opensTag:
			fmt.Fprintf(&out, "'+[char]%d+'", unit)
			plain = false
		default:
			out.WriteByte(byte(unit))
		}
	}
	if plain {
		return "'" + out.String() + "'"
	}
	return "('" + out.String() + "')"
}
