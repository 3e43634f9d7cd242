package resolve

import (
	"fmt"
	"testing"
	"time"

	"github.com/miekg/dns"

	"nodeboot/test/rig"
)

func TestParseConfig(t *testing.T) {
	t.Setenv("LOCALDOMAIN", "")
	t.Setenv("RES_OPTIONS", "")
	c, err := parseConfig(`nameserver fe80::1%eth0
nameserver not-an-address
nameserver 192.0.2.1 ; second
nameserver 192.0.2.2
nameserver 192.0.2.3
search ignored.example
search . a.example # b.example
options timeout:99 attempts:99
options use-vc # edns0
`, "master")
	rig.Check(t, err)
	rig.Equal(t, "servers", c.servers, []string{"[fe80::1%eth0]:53", "192.0.2.1:53", "192.0.2.2:53"})
	rig.Equal(t, "names", c.names, []string{"master.a.example.", "master."})
	rig.Equal(t, "timeout", c.timeout, 30*time.Second)
	rig.Equal(t, "attempts, use-vc, edns0", fmt.Sprint(c.attempts, c.tcpOnly, c.edns), "5 true false")
}

func TestEnvironmentOverridesTheFile(t *testing.T) {
	t.Setenv("LOCALDOMAIN", "b.example")
	t.Setenv("RES_OPTIONS", "no-tld-query timeout:2")
	c, err := parseConfig("search a.example\noptions timeout:9\n", "master")
	rig.Check(t, err)
	rig.Equal(t, "names", c.names, []string{"master.b.example."})
	rig.Equal(t, "timeout", c.timeout, 2*time.Second)
}

// FuzzParseConfig checks that any file gives a config that a query can be made with.
func FuzzParseConfig(f *testing.F) {
	f.Add("nameserver fe80::1%eth0\nnameserver x\nsearch . a.example # b\noptions ndots:20 timeout:0 attempts:0\n")
	f.Add("search a..b\noptions no-tld-query\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parseConfig(text, "master")
		if len(text) > 4096 && err != nil {
			t.Skip("the library limits the length of a line")
		}
		rig.Check(t, err)
		for _, name := range c.names {
			_, err := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack()
			rig.Check(t, err)
		}
		if len(c.names) == 0 || len(c.servers) == 0 || len(c.servers) > maxServers ||
			c.timeout <= 0 || c.attempts <= 0 {
			t.Errorf("unusable: %+v", c)
		}
	})
}
