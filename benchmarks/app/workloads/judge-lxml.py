"""Reads a feed of orders, edits it, and makes a report of it. The data and the queries are not those of training."""

import hashlib
import random

from lxml import etree, html

NAMES = {"o": "urn:orders"}
STYLE = """<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform" xmlns:o="urn:orders">
<xsl:template match="o:feed"><html><body><table><xsl:apply-templates select="o:order"><xsl:sort select="o:city"/>
</xsl:apply-templates></table></body></html></xsl:template>
<xsl:template match="o:order"><tr id="r{@number}"><td><xsl:value-of select="o:city"/></td><td><xsl:choose>
<xsl:when test="@state = 'open'"><b><xsl:value-of select="sum(o:line/@count)"/></b></xsl:when>
<xsl:otherwise>done</xsl:otherwise></xsl:choose></td><xsl:for-each select="o:line[@count &gt; 3]">
<td><xsl:value-of select="."/></td></xsl:for-each></tr></xsl:template></xsl:stylesheet>"""
CITIES = ["Oslo", "Lima", "Zürich", "Osaka", "Accra", "Quito", "Perth"]
chance, digest, transform = random.Random(2), hashlib.sha256(), etree.XSLT(etree.XML(STYLE))


def order(number):
    lines = (f'<line count="{chance.randint(1, 9)}">part {chance.getrandbits(20)}</line>' for _ in range(number % 6))
    state, city = chance.choice(["open", "sent"]), chance.choice(CITIES)
    return f'<order number="{number}" state="{state}"><city>{city}</city>{"".join(lines)}</order>\n'


feed = f'<feed xmlns="urn:orders">{"".join(map(order, range(900)))}</feed>'.encode()
for turn in range(50):
    root = etree.fromstring(feed)
    for late in root.xpath("o:order[@state='sent' and count(o:line) > $n]", namespaces=NAMES, n=turn % 5):
        late.set("state", "open")
    cities = root.xpath("//o:order[o:line/@count = 9]/o:city[starts-with(., 'O')]/text()", namespaces=NAMES)
    report = html.fromstring(str(transform(root)))
    totals = [cell.text for cell in report.xpath("//tr/td[2]/b")]
    digest.update(repr((cities, totals)).encode() + etree.tostring(root) + html.tostring(report))
print(digest.hexdigest())
